#include "vulkan/product.h"

#include <math.h>
#include <string.h>

#include "base/checked.h"
#include "vulkan/quantized.h"

enum { FEW_ROWS = 4, PACKED_ROW_ALIGNMENT = 8 };

/* The product, with the limits that its template keeps the coordinates under. Sibling parts lie side by side along n,
 * each from a multiple of four. Paired ones take turns, four columns at a time. */
typedef struct layout {
  pm_vk_writer *writer;
  const pm_vk_product *product;
  const pm_index *n, *m_limit, *n_limit, *k_limit;
  const pm_expr *inputs, *row_factor; /* whose product is the first operand; the factor may be NULL */
  const pm_expr *packed_weights;
  bool quantized, integer_tiles;
} layout;

bool pm_vk_has_few_rows(const pm_kernel *kernel) {
  const pm_tuple *a = &kernel->operands[0].shape;
  return kernel->kind == PM_KERNEL_MATMUL && a->at[a->rank - 2]->max <= FEW_ROWS;
}

int64_t pm_vk_packed_weight_bytes(const pm_kernel *kernel) {
  if (pm_vk_keeps_quantized(kernel, &(pm_quantized){0})) return pm_vk_quantized_bytes(kernel);
  int64_t bytes = 0;
  for (int p = 0; p < kernel->parts.count; p++) {
    const pm_operand *weights = &kernel->parts.items[p].weights;
    int n_axis = kernel->kind == PM_KERNEL_MATMUL, run_axis = !n_axis;
    int64_t row = 1;
    for (int axis = 0; axis < weights->shape.rank; axis++) {
      int64_t extent = weights->shape.at[axis]->constant;
      if (axis != n_axis) row *= axis == run_axis ? pm_round_up(extent, PM_VK_LANES) : extent;
    }
    int64_t rows = pm_round_up(weights->shape.at[n_axis]->constant, PM_VK_LANES);
    bytes += rows * pm_round_up(row, PACKED_ROW_ALIGNMENT) * (int64_t)pm_dtype_size(weights->dtype);
  }
  return bytes;
}

/* [batch, n, k], which suits every tile, so that one copy can serve kernels for different sizes. */
pm_tuple pm_vk_packed_product_shape(const pm_index *batches, const pm_index *n, const pm_index *k) {
  return (pm_tuple){3, {batches, pm_vk_round_up(n, PM_VK_LANES), pm_vk_round_up(k, PACKED_ROW_ALIGNMENT)}};
}

pm_tuple pm_vk_packed_shape(const pm_kernel *kernel) {
  if (kernel->kind == PM_KERNEL_CONV) return pm_vk_packed_conv_shape(kernel);
  const pm_index *k = kernel->parts.items[0].weights.shape.at[0], *n = pm_index_constant(k->pool, 0);
  for (int p = 0; p < kernel->parts.count; p++)
    n = pm_index_add(n, pm_vk_round_up(kernel->parts.items[p].weights.shape.at[1], PM_VK_LANES));
  return pm_vk_packed_product_shape(pm_index_constant(k->pool, 1), n, k);
}

static bool fit_texture(const pm_vk_limits *limits, const pm_tuple *shape, pm_representation *representation) {
  pm_texture_limits textures = {.extent[PM_IN_TEXTURE_2D] = limits->texture_extent};
  return pm_fit_texture(&textures, PM_IN_TEXTURE_2D, shape, representation);
}

bool pm_vk_weights_fit_texture(const pm_vk_limits *limits, const pm_kernel *kernel) {
  if (!kernel->parts.items[0].weights.constant || pm_vk_keeps_quantized(kernel, &(pm_quantized){0})) return false;
  pm_tuple shape = pm_vk_packed_shape(kernel);
  pm_representation representation = pm_dense_representation(kernel->anchor->dtype, shape.rank);
  /* The driver pads a texture by an amount that only it knows. */
  return pm_vk_packed_weight_bytes(kernel) <= limits->allocation_bytes / 2 &&
         fit_texture(limits, &shape, &representation);
}

pm_value *pm_vk_add_packed(pm_vk_writer *writer, pm_vk_piece_list pieces, pm_tuple shape, pm_dtype dtype,
                           pm_representation representation) {
  pm_value *value = PM_NEW(writer->arena, pm_value);
  *value =
      (pm_value){.id = -1, .role = PM_VALUE_CONSTANT, .dtype = dtype, .shape = shape, .node = writer->kernel->anchor};
  pm_value_represent(value, representation);
  int number = pm_vk_operand_number(writer, value, false);
  writer->dispatch.operands.items[number].pieces = pieces;
  return value;
}

const pm_expr *pm_vk_add_packed_weights(pm_vk_writer *writer, pm_vk_piece_list pieces) {
  pm_dtype dtype = writer->kernel->anchor->dtype;
  pm_tuple shape = pm_vk_packed_shape(writer->kernel);
  pm_representation representation =
      pm_dense_representation(pm_vk_stored_dtype(dtype, writer->half_precision), shape.rank);
  if (writer->kernel->weights_in_texture) fit_texture(writer->limits, &shape, &representation);
  PM_ASSERT(representation.texture == writer->kernel->weights_in_texture);
  return pm_expr_load(&writer->exprs, pm_vk_add_packed(writer, pieces, shape, dtype, representation));
}

static const pm_index *part_columns(const layout *self, int part) {
  const pm_tuple *domain = &self->writer->kernel->parts.items[part].domain;
  return pm_index_div_by(domain->at[self->product->column_axis], self->product->column_batches);
}

static const pm_index *columns_before(const layout *self, int part) {
  const pm_index *columns = pm_index_constant(self->writer->pool, 0);
  for (int p = 0; p < part; p++) columns = pm_index_add(columns, pm_vk_round_up(part_columns(self, p), PM_VK_LANES));
  return columns;
}

void pm_vk_interleave(pm_vk_piece *piece, int part) {
  piece->run_pitch = piece->row_pitch;
  piece->first_element = piece->run_pitch * part * PM_VK_LANES;
  piece->row_runs = PM_VK_LANES;
  piece->row_pitch = piece->run_pitch * 2 * PM_VK_LANES;
}

pm_vk_piece pm_vk_weights_piece(const pm_vk_product *product, const pm_node *node, const pm_tuple *shape,
                                int64_t row_pitch) {
  pm_vk_piece piece = {node,      0,    product->run->constant, product->run_pitch->constant, product->runs->constant,
                       row_pitch, shape};
  for (int i = 0; i < shape->rank; i++) piece.order[i] = product->weight_order[i];
  return piece;
}

static const pm_expr *pack_weights(const layout *self) {
  const pm_vk_product *product = self->product;
  const pm_kernel *kernel = self->writer->kernel;
  int64_t row_pitch = pm_vk_packed_shape(kernel).at[2]->constant;
  pm_vk_piece_list pieces = {0};
  for (int p = 0; p < kernel->parts.count; p++) {
    const pm_node *weights = kernel->parts.items[p].weights.constant;
    pm_vk_piece piece = pm_vk_weights_piece(product, weights, &weights->shape, row_pitch);
    piece.first_element = columns_before(self, p)->constant * row_pitch;
    if (kernel->paired) pm_vk_interleave(&piece, p);
    PM_PUSH(self->writer->arena, &pieces, piece);
  }
  return pm_vk_add_packed_weights(self->writer, pieces);
}

static const pm_index *open_site(const layout *self, pm_vk_site *out_site) {
  *out_site = (pm_vk_site){.writer = self->writer};
  return pm_vk_site_parameter(out_site, "batch", self->product->batches, self->product->batches);
}

static void write_reader(const pm_vk_site *site, int lanes, const char *name, const pm_expr *expr) {
  if (lanes == PM_VK_LANES) {
    pm_vk_write_reader(site, name, expr, (pm_scalar){0});
  } else {
    pm_vk_write_halves_reader(site, name, expr);
  }
}

static void write_operand_readers(const layout *self, int lanes) {
  const pm_vk_product *product = self->product;
  const pm_kernel *kernel = self->writer->kernel;
  pm_vk_site a, b;
  const pm_index *batch = open_site(self, &a), *m = pm_vk_site_clamped(&a, "m", self->m_limit, product->m);
  product->locate_a(&a, batch, m, pm_vk_site_vectors(&a, "k", lanes, self->k_limit, product->k));
  write_reader(&a, lanes, "load_a", self->inputs);
  if (self->row_factor) write_reader(&a, lanes, "load_row_factor", self->row_factor);
  if (self->quantized) return;

  open_site(self, &b);
  const pm_expr *weights = self->packed_weights ? self->packed_weights : kernel->parts.items[0].weights.expr;
  const pm_index *n =
      pm_vk_site_clamped(&b, "n", self->n_limit, self->packed_weights ? self->n : part_columns(self, 0));
  if (self->packed_weights) {
    b.coords =
        (pm_tuple){3, {batch, n, pm_vk_site_vectors(&b, "k", lanes, self->k_limit, weights->value->shape.at[2])}};
  } else {
    product->locate_b(&b, batch, n, pm_vk_site_vectors(&b, "k", lanes, self->k_limit, product->k));
  }
  write_reader(&b, lanes, "load_b", weights);
}

static void write_part_stores(const layout *self, int part, const char *name) {
  const pm_part *own = &self->writer->kernel->parts.items[part];
  pm_vk_site site;
  const pm_index *batch = open_site(self, &site),
                 *m = pm_vk_site_parameter(&site, "m", self->m_limit, self->product->m);
  const pm_index *limit = pm_index_div_by(self->n_limit, self->writer->kernel->paired ? 2 : 1);
  const pm_index *n =
      pm_index_sub(pm_vk_site_vectors(&site, "n", PM_VK_LANES, limit, limit), columns_before(self, part));
  pm_vk_site_guard(&site, n, part_columns(self, part));
  self->product->locate_result(&site, batch, m, n);
  pm_vk_write_stores(&site, name, own->stores.items, own->stores.count);
}

static void write_stores(const layout *self) {
  pm_vk_writer *writer = self->writer;
  pm_vk_define_number(writer, "PAIRED", writer->kernel->paired);
  if (writer->kernel->paired) {
    write_part_stores(self, 0, "store");
    return;
  }
  pm_text calls = {.arena = writer->arena};
  for (int p = 0; p < writer->kernel->parts.count; p++) {
    write_part_stores(self, p, pm_format(writer->arena, "store%d", p));
    pm_text_printf(&calls, "  store%d(batch, m, n, anchor);\n", p);
  }
  pm_text_printf(&writer->accessors, "\nvoid store(int batch, int m, int n, vec4 anchor) {\n%s}\n", calls.data);
}

/* What both templates for few rows need. A workgroup takes `columns` of one row, in blocks of `depth`. */
static void share_out_vectors(layout *self, int workgroup_size, int team, int columns, int64_t depth) {
  pm_vk_writer *writer = self->writer;
  const pm_vk_product *product = self->product;
  const pm_index *rows = pm_index_mul(product->batches, product->m);
  self->m_limit = product->m;
  self->n_limit = pm_vk_round_up(self->n, columns);
  self->k_limit = pm_vk_round_up(product->k, depth);
  pm_vk_write_prologue(writer, self->k_limit);
  write_operand_readers(self, PM_VK_LANES);
  write_stores(self);
  pm_vk_define_size(writer, "M", product->m);
  pm_vk_define_size(writer, "ROWS", rows);
  pm_vk_define_turns(writer, pm_index_ceil_div_by(product->k, (int64_t)team * PM_VK_LANES));
  pm_vk_set_grid(writer, workgroup_size, pm_index_mul(rows, pm_index_div_by(self->n_limit, columns)));
  pm_vk_use_teams(writer, team, 1);
}

static void generate_matrix_vector(layout *self) {
  enum { LEAST_TURNS = 4 };
  int team = 1;
  while (team < PM_VK_WORKGROUP &&
         (int64_t)2 * team * PM_VK_LANES * (team < 16 ? 1 : LEAST_TURNS) <= pm_index_example(self->product->k))
    team *= 2;
  int own_columns = self->writer->kernel->paired ? 2 * PM_VK_LANES : PM_VK_LANES;
  share_out_vectors(self, PM_VK_WORKGROUP, team, PM_VK_WORKGROUP / team * own_columns, (int64_t)team * PM_VK_LANES);
  pm_vk_add_template(self->writer, "matrix_vector");
}

static void generate_quantized_vector(layout *self, const pm_quantized *weights) {
  pm_vk_writer *writer = self->writer;
  pm_vk_vector_tile tile = pm_vk_choose_vector_tile(writer, weights, self->n->constant);
  const pm_operand *operand = &writer->kernel->operands[0];
  self->row_factor = pm_expr_take_reduced_factor(&writer->exprs, &self->inputs, operand->shape.rank - 1);
  share_out_vectors(self, tile.workgroup_size, tile.team, tile.columns, tile.depth);
  pm_vk_define_number(writer, "LOADS", tile.loads);
  pm_vk_define_number(writer, "OWN_COLUMNS", tile.own_columns);
  pm_vk_define_number(writer, "BLOCKS", self->k_limit->constant / tile.depth);
  pm_vk_define_number(writer, "ROUNDS", tile.rounds);
  pm_vk_define_number(writer, "FACTORED", self->row_factor != NULL);
  writer->uses_integer_dots = tile.integers;
  pm_vk_add_template(writer, "quantized_vector");
  pm_vk_add_template(writer, tile.integers ? "chunks_integer" : "chunks_float");
}

/* Returns whether it is a tile of matrices. */
static bool choose_tile(const layout *self, int64_t rows, pm_vk_tile *out_tile) {
  const pm_vk_limits *limits = self->writer->limits;
  pm_vk_product_size size = {pm_index_example(self->product->batches), rows, pm_index_example(self->n),
                             pm_index_example(self->product->k)};
  if (pm_vk_may_use_matrices(self->writer) && pm_vk_choose_matrix_tile(limits, size, out_tile)) return true;
  *out_tile = (self->integer_tiles ? pm_vk_choose_integer_tile : pm_vk_choose_register_tile)(limits, size);
  return false;
}

/* An export's example is often small. Rows that can far outgrow it get a second tile, from halfway there. */
static bool choose_variant_tile(const layout *self, pm_vk_tile *out_tile) {
  enum { GROWTH = 8, LEAST_TALL_ROWS = 512 };
  const pm_index *m = self->product->m;
  int64_t rows = pm_index_example(m), tall_rows = pm_min(m->max, pm_max(GROWTH * rows, LEAST_TALL_ROWS));
  if (self->writer->variant == PM_VK_TALL) return choose_tile(self, tall_rows, out_tile);
  pm_vk_tile tall;
  bool matrices = choose_tile(self, rows, out_tile);
  if (self->writer->variant == PM_VK_USUAL && tall_rows >= 2 * rows &&
      choose_tile(self, tall_rows, &tall) == matrices && memcmp(&tall, out_tile, sizeof tall) != 0) {
    self->writer->dispatch.tall_excess = pm_index_offset(m, -(int64_t)sqrt((double)rows * (double)tall_rows));
  }
  return matrices;
}

static void generate_tiled(layout *self) {
  pm_vk_writer *writer = self->writer;
  const pm_vk_product *product = self->product;
  pm_vk_tile tile;
  bool matrices = choose_variant_tile(self, &tile);
  const pm_index *tiles_m = pm_index_ceil_div_by(product->m, tile.m), *tiles_n = pm_index_ceil_div_by(self->n, tile.n);
  self->m_limit = pm_index_scale(tiles_m, tile.m);
  self->n_limit = pm_index_scale(tiles_n, tile.n);
  self->k_limit = pm_vk_round_up(product->k, tile.k);
  write_operand_readers(self, PM_VK_LANES);
  if (matrices || self->integer_tiles) write_operand_readers(self, 2 * PM_VK_LANES);
  write_stores(self);

  const struct {
    const char *name;
    int value;
  } numbers[] = {{"TILE_M", tile.m},        {"TILE_N", tile.n},        {"TILE_K", tile.k},
                 {"SPLIT_M", tile.split_m}, {"SPLIT_N", tile.split_n}, {"SPLIT_K", tile.split_k}};
  for (int i = 0; i < PM_COUNT_OF(numbers); i++) pm_vk_define_number(writer, numbers[i].name, numbers[i].value);
  pm_vk_define_size(writer, "TILES_M", tiles_m);
  pm_vk_define_size(writer, "TILES_N", tiles_n);
  pm_vk_define_size(writer, "BLOCKS", pm_index_div_by(self->k_limit, tile.k));
  pm_vk_set_grid(writer, tile.workgroup_size, pm_index_mul(product->batches, pm_index_mul(tiles_m, tiles_n)));
  writer->dispatch.iterations = pm_index_div_by(self->k_limit, 2);
  if (matrices) {
    pm_vk_define_number(writer, "PASSES", pm_vk_result_passes(writer->limits, &tile));
    pm_vk_use_matrices(writer);
  }
  writer->uses_integer_dots = self->integer_tiles;
  const char *plain = self->integer_tiles ? "product_integers" : "product_registers";
  pm_vk_add_template(writer, matrices ? "product_matrices" : plain);
}

void pm_vk_generate_product(pm_vk_writer *writer, const pm_vk_product *product) {
  layout self = {.writer = writer, .product = product, .inputs = writer->kernel->operands[0].expr};
  self.n = columns_before(&self, writer->kernel->parts.count);
  pm_quantized weights;
  bool few_rows = pm_vk_has_few_rows(writer->kernel);
  self.quantized = pm_vk_keeps_quantized(writer->kernel, &weights);
  if (self.quantized) {
    self.integer_tiles = !few_rows && pm_vk_takes_integer_tiles(writer, &weights);
    pm_vk_use_quantized_weights(writer, product, few_rows || self.integer_tiles);
  } else if (writer->kernel->parts.items[0].weights.constant) {
    self.packed_weights = pack_weights(&self);
  }
  if (!few_rows) {
    generate_tiled(&self);
  } else if (self.quantized) {
    generate_quantized_vector(&self, &weights);
  } else {
    generate_matrix_vector(&self);
  }
}
