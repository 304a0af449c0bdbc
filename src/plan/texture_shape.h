/* How a value lies in a texture. Four innermost elements make a texel, and the other axes keep their order. */
#ifndef PM_PLAN_TEXTURE_SHAPE_H
#define PM_PLAN_TEXTURE_SHAPE_H

#include "plan/value.h"

enum { PM_TEXEL = 4 };

typedef struct pm_texture_limits {
  int64_t extent[PM_STORAGE_KINDS]; /* the largest along any side, or 0 if the back end lacks that kind */
  int loaded, stored;               /* in one kernel */
  bool constants;                   /* whether weights can be textures too */
} pm_texture_limits;

/* Makes `representation` the most even texture of that kind which holds the shape at its largest sizes. Its dtype and
 * order must be set. Returns false, and changes nothing, if there is none. */
bool pm_fit_texture(const pm_texture_limits *limits, pm_storage_kind kind, const pm_tuple *shape,
                    pm_representation *representation);

#endif
