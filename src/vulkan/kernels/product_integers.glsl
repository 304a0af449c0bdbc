// A tiled product with quantized weights, in integer dot products. Each chunk of 32 inputs becomes int8 multiples of
// a step of its own. An invocation sums THREAD_ROWS rows of eight columns.
// The next block is fetched into registers while this one is multiplied.

#define CHUNKS (TILE_K / 32)
#define COLUMN_THREADS (TILE_N / 8)
#define ROW_THREADS (WORKGROUP / COLUMN_THREADS)
#define THREAD_ROWS (TILE_M / ROW_THREADS)
#define ROW_FETCHES ((TILE_M * CHUNKS + WORKGROUP - 1) / WORKGROUP)
#define COLUMN_FETCHES ((TILE_N * CHUNKS + WORKGROUP - 1) / WORKGROUP)
#define WHOLE 12582912.0 // 1.5 * 2^23, whose mantissa holds any integer that is added to it

// Half chunks. Columns are dealt in turn, so that neighbouring invocations read neighbouring vectors.
shared ivec4 tile_a[2 * CHUNKS][TILE_M + 2], tile_b[2 * CHUNKS][TILE_N + 2];
shared float steps[CHUNKS][TILE_M], scales[CHUNKS][TILE_N];

uvec4 next_a[ROW_FETCHES][4], next_b[COLUMN_FETCHES][BITS / 4];
uvec2 next_scales[COLUMN_FETCHES];
vec4 sums[THREAD_ROWS][2];

void fetch(int batch, int first_m, int first_n, int block) {
  int chunk = block * CHUNKS + THREAD % CHUNKS;
  [[unroll]] for (int i = 0; i < COLUMN_FETCHES; i++) {
    int place = (i * WORKGROUP + THREAD) / CHUNKS;
    if (place >= TILE_N) break;
    int row = weight_row(batch, first_n + place % COLUMN_THREADS * 8 + place / COLUMN_THREADS);
    [[unroll]] for (int j = 0; j < BITS / 4; j++) {
      next_b[i][j] = CODE_CHUNK(row * (ROW_WORDS / 4) + min(chunk * (BITS / 4) + j, ROW_WORDS / 4 - 1));
    }
    next_scales[i] = fetch_scale(row, 32 * chunk);
  }
  [[unroll]] for (int i = 0; i < ROW_FETCHES; i++) {
    int row = (i * WORKGROUP + THREAD) / CHUNKS;
    if (row >= TILE_M) break;
    [[unroll]] for (int j = 0; j < 4; j++) next_a[i][j] = load_a_halves(batch, first_m + row, 4 * chunk + j);
  }
}

// By their bits, infinity and NaN are the largest, and so reach the result through the step.
float largest_size(uvec4 halves[4]) {
  uvec4 sizes = uvec4(0);
  [[unroll]] for (int j = 0; j < 4; j++) sizes = max(sizes, max(halves[j] << 1, halves[j] << 17));
  return unpackHalf2x16(max(max(sizes.x, sizes.y), max(sizes.z, sizes.w)) >> 17).x;
}

int rounded_bytes(uvec2 halves, float factor) {
  return bytes_of(floatBitsToInt(fma(unpack_halves(halves), vec4(factor), vec4(WHOLE))));
}

void share_fetched() {
  int chunk = THREAD % CHUNKS;
  [[unroll]] for (int i = 0; i < COLUMN_FETCHES; i++) {
    int place = (i * WORKGROUP + THREAD) / CHUNKS;
    if (place >= TILE_N) break;
    [[unroll]] for (int j = 0; j < 2; j++) {
      uvec4 codes = next_b[i][j % (BITS / 4)];
      tile_b[2 * chunk + j][place] = ivec4(signed_bytes(codes, 4 * j), signed_bytes(codes, 4 * j + 1),
                                           signed_bytes(codes, 4 * j + 2), signed_bytes(codes, 4 * j + 3));
    }
    scales[chunk][place] = fetched_scale(next_scales[i]) / SIGNED_BYTES_FACTOR;
  }
  [[unroll]] for (int i = 0; i < ROW_FETCHES; i++) {
    int row = (i * WORKGROUP + THREAD) / CHUNKS;
    if (row >= TILE_M) break;
    float largest = largest_size(next_a[i]), factor = 127 / max(largest, 1e-30);
    [[unroll]] for (int j = 0; j < 2; j++) {
      uvec4 first = next_a[i][2 * j], second = next_a[i][2 * j + 1];
      tile_a[2 * chunk + j][row] = ivec4(rounded_bytes(first.xy, factor), rounded_bytes(first.zw, factor),
                                         rounded_bytes(second.xy, factor), rounded_bytes(second.zw, factor));
    }
    steps[chunk][row] = largest * (1 / 127.0);
  }
}

int add_dots(int sum, ivec4 a, ivec4 b) {
  [[unroll]] for (int i = 0; i < 4; i++) sum += dotPacked4x8EXT(a[i], b[i]);
  return sum;
}

// The dots are summed in the mantissa of WHOLE, since GPUs convert integers slowly.
void multiply_chunk(int chunk, int row, int column) {
  ivec4 a[THREAD_ROWS][2];
  float own_steps[THREAD_ROWS];
  [[unroll]] for (int i = 0; i < THREAD_ROWS; i++) {
    [[unroll]] for (int j = 0; j < 2; j++) a[i][j] = tile_a[2 * chunk + j][i * ROW_THREADS + row];
    own_steps[i] = steps[chunk][i * ROW_THREADS + row];
  }
  UNROLL_FOR_SPEED for (int j = 0; j < 8; j++) {
    int place = j * COLUMN_THREADS + column;
    ivec4 first = tile_b[2 * chunk][place], second = tile_b[2 * chunk + 1][place];
    float scale = scales[chunk][place];
    [[unroll]] for (int i = 0; i < THREAD_ROWS; i++) {
      float lifted_sum = intBitsToFloat(add_dots(add_dots(floatBitsToInt(WHOLE), a[i][0], first), a[i][1], second));
      precise float term = fma(lifted_sum, scale, -WHOLE * scale);
      sums[i][j / 4][j % 4] = fma(term, own_steps[i], sums[i][j / 4][j % 4]);
    }
  }
}

void main() {
  if (GROUP >= GROUPS) return;
  int first_m = GROUP % TILES_M * TILE_M, first_n = GROUP / TILES_M % TILES_N * TILE_N;
  int batch = GROUP / (TILES_M * TILES_N), column = THREAD % COLUMN_THREADS, row = THREAD / COLUMN_THREADS;
  [[unroll]] for (int i = 0; i < THREAD_ROWS; i++) sums[i][0] = sums[i][1] = vec4(0);

  fetch(batch, first_m, first_n, 0);
  [[dont_unroll]] for (int block = 0; block < BLOCKS; block++) {
    share_fetched();
    barrier();
    if (block + 1 < BLOCKS) fetch(batch, first_m, first_n, block + 1);
    UNROLL_FOR_SPEED for (int chunk = 0; chunk < CHUNKS; chunk++) multiply_chunk(chunk, row, column);
    barrier();
  }
  UNROLL_FOR_SPEED for (int i = 0; i < THREAD_ROWS; i++) {
    int m = first_m + i * ROW_THREADS + row;
#if PAIRED
    store(batch, m, first_n / 8 + column, sums[i][0], sums[i][1]);
#else
    [[unroll]] for (int j = 0; j < 2; j++) store(batch, m, first_n / 4 + 2 * column + j, sums[i][j]);
#endif
  }
}
