// Depthwise and narrowly grouped convolution, which has too few channels to sum over for a product.
// An invocation makes four channels of one pixel, and its neighbours the next channels.

void main() {
  INDEX vector = INDEX(GROUP) * WORKGROUP + THREAD;
  vec4 sums = vec4(0);
  UNROLL_STEPS for (int tap = 0; tap < TURNS; tap++) sums = fma(load_input(vector, tap), load_weights(vector, tap), sums);
  store(vector, sums);
}
