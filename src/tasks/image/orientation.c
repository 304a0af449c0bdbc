#include <string.h>

#include "base/text.h"
#include "tasks/image/decode.h"

enum { ORIENTATION_TAG = 0x0112, TYPE_LONG = 4, ENTRY_BYTES = 12 };

/* Zero past the end, since damaged metadata is no reason to refuse a picture. */
static uint32_t tiff_number(pm_bytes tiff, uint64_t offset, int bytes) {
  if (offset + (uint64_t)bytes > tiff.size) return 0;
  bool big_endian = tiff.data[0] == 'M';
  uint32_t number = 0;
  for (int i = 0; i < bytes; i++) number = number << 8 | tiff.data[offset + (big_endian ? i : bytes - 1 - i)];
  return number;
}

static uint32_t exif_orientation(pm_bytes tiff) {
  if (tiff_number(tiff, 2, 2) != 42) return 0;
  uint64_t directory = tiff_number(tiff, 4, 4);
  uint32_t count = tiff_number(tiff, directory, 2);
  for (uint64_t i = 0; i < count; i++) {
    uint64_t entry = directory + 2 + i * ENTRY_BYTES;
    if (tiff_number(tiff, entry, 2) != ORIENTATION_TAG) continue;
    return tiff_number(tiff, entry + 8, tiff_number(tiff, entry + 2, 2) == TYPE_LONG ? 4 : 2);
  }
  return 0;
}

/* It is an attribute or an element. */
static uint32_t xmp_orientation(pm_bytes xmp) {
  static const char *const openings[] = {"tiff:Orientation=\"", "tiff:Orientation>"};
  for (int i = 0; xmp.size && i < PM_COUNT_OF(openings); i++) {
    size_t length = strlen(openings[i]);
    const uint8_t *found = pm_find_bytes(xmp.data, xmp.size - 1, openings[i], length);
    if (found) return (uint32_t)found[length] - '0';
  }
  return 0;
}

int pm_orientation_of(const pm_decoded_image *image) {
  uint32_t orientation = exif_orientation(image->exif);
  if (!orientation) orientation = xmp_orientation(image->xmp);
  return orientation >= 1 && orientation <= 8 ? (int)orientation : 1;
}

pm_pixels pm_pixels_upright(pm_arena *arena, pm_pixels stored, int orientation) {
  bool transposed = orientation >= 5;
  bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
  bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  pm_pixels upright = transposed ? pm_pixels_create(arena, stored.height, stored.width)
                                 : pm_pixels_create(arena, stored.width, stored.height);
  for (int y = 0; y < stored.height; y++) {
    int down = from_bottom ? stored.height - 1 - y : y;
    if (!transposed && !from_right) {
      memcpy(pm_pixel_at(upright, 0, down), pm_pixel_at(stored, 0, y), upright.row_bytes);
      continue;
    }
    for (int x = 0; x < stored.width; x++) {
      int across = from_right ? stored.width - 1 - x : x;
      uint8_t *target = transposed ? pm_pixel_at(upright, down, across) : pm_pixel_at(upright, across, down);
      memcpy(target, pm_pixel_at(stored, x, y), PM_RGB);
    }
  }
  return upright;
}
