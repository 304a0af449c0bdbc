/* Gives a shader's operands their bindings, and declares them. */
#ifndef PM_VULKAN_BINDINGS_H
#define PM_VULKAN_BINDINGS_H

#include "vulkan/shader.h"

void pm_vk_assign_bindings(pm_vk_writer *writer);
/* Operand 3 is `t3`, if it is a texture. As a buffer it is `t3_1(i)`, `t3_2(i)` and `t3_4(i)`, in that many words.
 * A window has `holds3(i, per_vector)` too, for items of which that many fill 16 bytes. */
void pm_vk_write_declarations(pm_text *source, const pm_vk_writer *writer);

#endif
