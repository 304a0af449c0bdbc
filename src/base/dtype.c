#include "base/dtype.h"

#include <string.h>

static const struct {
  const char *name;
  size_t size;
} DTYPES[PM_DTYPE_COUNT] = {
    [PM_BOOL] = {"bool", 1},       [PM_UINT8] = {"uint8", 1},       [PM_INT8] = {"int8", 1},
    [PM_INT16] = {"int16", 2},     [PM_INT32] = {"int32", 4},       [PM_INT64] = {"int64", 8},
    [PM_FLOAT16] = {"float16", 2}, [PM_BFLOAT16] = {"bfloat16", 2}, [PM_FLOAT32] = {"float32", 4},
    [PM_FLOAT64] = {"float64", 8},
};

const char *pm_dtype_name(pm_dtype dtype) { return (unsigned)dtype < PM_DTYPE_COUNT ? DTYPES[dtype].name : NULL; }

size_t pm_dtype_size(pm_dtype dtype) { return (unsigned)dtype < PM_DTYPE_COUNT ? DTYPES[dtype].size : 0; }

static float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint32_t to_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

float pm_half_to_float(uint16_t half) {
  uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7fffU;
  if (magnitude >= 0x7c00) return from_bits(sign | 0x7f800000U | magnitude << 13);
  if (magnitude < 0x400) return from_bits(sign | to_bits((float)magnitude * 0x1p-24F));
  return from_bits(sign | ((magnitude << 13) + ((127U - 15) << 23)));
}

uint16_t pm_float_to_half(float value) {
  uint32_t sign = to_bits(value) >> 16 & 0x8000, magnitude = to_bits(value) & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return (uint16_t)(sign | 0x7e00);
  if (magnitude >= to_bits(65520.0F)) return (uint16_t)(sign | 0x7c00);
  /* Floats next to 0.5 are as far apart as subnormal halves, so the addition does the rounding. */
  if (magnitude < to_bits(0x1p-14F)) return (uint16_t)(sign | (to_bits(from_bits(magnitude) + 0.5F) - to_bits(0.5F)));
  magnitude += 0xfff + (magnitude >> 13 & 1);
  return (uint16_t)(sign | (magnitude - ((127U - 15) << 23)) >> 13);
}

float pm_bfloat_to_float(uint16_t bfloat) { return from_bits((uint32_t)bfloat << 16); }

uint16_t pm_float_to_bfloat(float value) {
  uint32_t bits = to_bits(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0;
  return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

pm_scalar pm_scalar_load(pm_dtype dtype, const void *data, int64_t index) {
  switch (dtype) {
    case PM_BOOL: return (pm_scalar){.i = ((const uint8_t *)data)[index] != 0};
    case PM_UINT8: return (pm_scalar){.i = ((const uint8_t *)data)[index]};
    case PM_INT8: return (pm_scalar){.i = ((const int8_t *)data)[index]};
    case PM_INT16: return (pm_scalar){.i = ((const int16_t *)data)[index]};
    case PM_INT32: return (pm_scalar){.i = ((const int32_t *)data)[index]};
    case PM_INT64: return (pm_scalar){.i = ((const int64_t *)data)[index]};
    case PM_FLOAT16: return (pm_scalar){.f = pm_half_to_float(((const uint16_t *)data)[index])};
    case PM_BFLOAT16: return (pm_scalar){.f = pm_bfloat_to_float(((const uint16_t *)data)[index])};
    case PM_FLOAT32: return (pm_scalar){.f = ((const float *)data)[index]};
    default: return (pm_scalar){.f = ((const double *)data)[index]};
  }
}

void pm_scalar_store(pm_dtype dtype, void *data, int64_t index, pm_scalar value) {
  switch (dtype) {
    case PM_BOOL: ((uint8_t *)data)[index] = value.i != 0; break;
    case PM_UINT8:
    case PM_INT8: ((uint8_t *)data)[index] = (uint8_t)value.i; break;
    case PM_INT16: ((uint16_t *)data)[index] = (uint16_t)value.i; break;
    case PM_INT32: ((uint32_t *)data)[index] = (uint32_t)value.i; break;
    case PM_INT64: ((int64_t *)data)[index] = value.i; break;
    case PM_FLOAT16: ((uint16_t *)data)[index] = pm_float_to_half((float)value.f); break;
    case PM_BFLOAT16: ((uint16_t *)data)[index] = pm_float_to_bfloat((float)value.f); break;
    case PM_FLOAT32: ((float *)data)[index] = (float)value.f; break;
    default: ((double *)data)[index] = value.f; break;
  }
}

static pm_scalar narrow(pm_scalar value, pm_dtype dtype) {
  switch (dtype) {
    case PM_BOOL: return (pm_scalar){.i = value.i != 0};
    case PM_UINT8: return (pm_scalar){.i = (uint8_t)value.i};
    case PM_INT8: return (pm_scalar){.i = (int8_t)value.i};
    case PM_INT16: return (pm_scalar){.i = (int16_t)value.i};
    case PM_INT32: return (pm_scalar){.i = (int32_t)value.i};
    case PM_FLOAT16: return (pm_scalar){.f = pm_half_to_float(pm_float_to_half((float)value.f))};
    case PM_BFLOAT16: return (pm_scalar){.f = pm_bfloat_to_float(pm_float_to_bfloat((float)value.f))};
    case PM_FLOAT32: return (pm_scalar){.f = (float)value.f};
    default: return value;
  }
}

pm_scalar pm_scalar_cast(pm_scalar value, pm_dtype from, pm_dtype to) {
  if (pm_dtype_is_float(from) == pm_dtype_is_float(to)) return narrow(value, to);
  if (to == PM_FLOAT64) return (pm_scalar){.f = (double)value.i};
  if (pm_dtype_is_float(to)) return narrow((pm_scalar){.f = (float)value.i}, to);
  if (to == PM_BOOL) return (pm_scalar){.i = value.f != 0};
  bool fits = value.f >= -0x1p63 && value.f < 0x1p63;
  return narrow((pm_scalar){.i = fits ? (int64_t)value.f : INT64_MIN}, to);
}

bool pm_floats_fit_half(const float *values, int64_t count) {
  bool overflows = false;
  for (int64_t i = 0; i < count; i++) {
    uint32_t magnitude = to_bits(values[i]) & 0x7fffffffU;
    overflows |= magnitude >= to_bits(65520.0F) && magnitude < 0x7f800000U;
  }
  return !overflows;
}
