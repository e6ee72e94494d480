// The `mma.m16n8` instructions, from "Matrix Fragments for mma" in NVIDIA's PTX manual.
//
// Each position is written out for its own shape, as the manual gives it, so that nothing here leans
// on the likeness between the shapes that the generated code relies on.

struct Position { int row, column; };

// `i` counts a lane's elements, from the low bits of its first register.
Position position_in_a(WarpOperation operation, int lane, int i) {
  const int group = lane >> 2, member = lane % 4;
  if (operation == MMA_TF32) return {i == 0 || i == 2 ? group : group + 8, i < 2 ? member : member + 4};
  if (operation == MMA_S8)
    return {i < 4 || (8 <= i && i < 12) ? group : group + 8, member * 4 + (i & 3) + (i < 8 ? 0 : 16)};
  return {i < 2 || (4 <= i && i < 6) ? group : group + 8, member * 2 + (i & 1) + (i < 4 ? 0 : 8)};
}

Position position_in_b(WarpOperation operation, int lane, int i) {
  const int group = lane >> 2, member = lane % 4;
  if (operation == MMA_TF32) return {i == 0 ? member : member + 4, group};
  if (operation == MMA_S8) return {member * 4 + (i & 3) + (i < 4 ? 0 : 16), group};
  return {member * 2 + (i & 1) + (i < 2 ? 0 : 8), group};
}

Position position_in_c(int lane, int i) {
  return {i < 2 ? lane >> 2 : (lane >> 2) + 8, lane % 4 * 2 + (i & 1)};
}

float as_float(unsigned bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

double element_of(WarpOperation operation, const unsigned* registers, int i) {
  if (operation == MMA_TF32) return as_float(registers[i] & ~0x1fffu);  // It has 10 bits of mantissa.
  if (operation == MMA_S8) return (signed char)(registers[i / 4] >> i % 4 * 8);
  const unsigned short half = registers[i / 2] >> i % 2 * 16;
  return operation == MMA_F16 ? emulated_widen(half) : as_float((unsigned)half << 16);
}

// The manual leaves the order and the rounding of a float sum open. An integer sum wraps.
void multiply_fragments(WarpOperation operation, Fragments* const* lanes) {
  const int depth = operation == MMA_TF32 ? 8 : operation == MMA_S8 ? 32 : 16;
  double a[16][32], b[32][8];
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < depth / 2; i++) {
      const Position at = position_in_a(operation, lane, i);
      a[at.row][at.column] = element_of(operation, lanes[lane]->a, i);
    }
    for (int i = 0; i < depth / 4; i++) {
      const Position at = position_in_b(operation, lane, i);
      b[at.row][at.column] = element_of(operation, lanes[lane]->b, i);
    }
  }
  for (int lane = 0; lane < 32; lane++)
    for (int i = 0; i < 4; i++) {
      const Position at = position_in_c(lane, i);
      double total = 0;
      for (int k = 0; k < depth; k++) total += a[at.row][k] * b[k][at.column];
      if (operation == MMA_S8) *(unsigned*)lanes[lane]->sums[i] += (int)total;
      else *(float*)lanes[lane]->sums[i] += total;
    }
}
