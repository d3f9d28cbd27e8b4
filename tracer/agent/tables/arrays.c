/* Arrays, and texture and surface objects. An array has no address, so it is given one that programs do not
 * use, with its texels tightly packed: rows, slices, then mip levels.
 */
#include "tables.h"

Map levels;
Textures textures;

static bool is_compressed(const Shape *shape) { return shape->format >= 0x91 && shape->format <= 0x9E; }

/* Of a texel, or of a block of 4 by 4 where the format is compressed. 0 for the planar video formats. */
uint64_t element_bytes(const Shape *shape) {
    switch (shape->format) {
    case 0x01:
    case 0x08: return shape->channels;
    case 0x02:
    case 0x09:
    case 0x10: return 2 * shape->channels;
    case 0x03:
    case 0x0A:
    case 0x20: return 4 * shape->channels;
    case 0x50: return 4;
    case 0xC0 ... 0xCB: return 1 << ((shape->format - 0xC0) % 3 + (shape->format - 0xC0) / 3 % 2);
    case 0x91:
    case 0x92:
    case 0x97:
    case 0x98: return 8;
    default: return is_compressed(shape) ? 16 : 0;
    }
}

Extent extent_of(const Shape *shape, uint32_t level) {
    uint64_t block = is_compressed(shape) ? 4 : 1;
    Extent extent = {0};
    for (uint32_t i = 0; i <= level; i++) {
        extent.offset += extent.row * extent.rows * extent.slices;
        extent.row = (MAX(shape->width >> i, 1) + block - 1) / block * element_bytes(shape);
        extent.rows = (MAX(shape->height >> i, 1) + block - 1) / block;
        extent.slices =
            MAX(shape->flags & (ARRAY_LAYERED | ARRAY_CUBEMAP) ? shape->depth : shape->depth >> i, 1);
    }
    return extent;
}

bool place_in_array(Handle array, uint64_t x, uint64_t y, uint64_t z, Place *place) {
    const Level *level = map_get(&levels, array);
    *place = (Place){0};
    if (!level) return false;
    Extent extent = extent_of(&level->allocation->shape, level->level);
    uint64_t slice = extent.row * extent.rows;
    *place = (Place){level->allocation->address + extent.offset + z * slice + y * extent.row + x, extent.row,
                     slice};
    return true;
}

int read_array(const Allocation *array, uint8_t *into) {
    int status = 0;
    for (uint32_t level = 0; !status && level < MAX(array->shape.levels, 1); level++) {
        Extent extent = extent_of(&array->shape, level);
        Copy3D copy = {
            .from = {.type = IN_ARRAY, .array = array->array},
            .to = {.type = IN_HOST,
                   .host = (uint64_t)into + extent.offset,
                   .pitch = extent.row,
                   .height = extent.rows},
            extent.row,
            extent.rows,
            extent.slices,
        };
        if (array->shape.levels) status = CU(cuMipmappedArrayGetLevel, &copy.from.array, array->array, level);
        if (!status) status = copy_async(&copy, array->context->stream);
    }
    return status ? status : CU(cuStreamSynchronize, array->context->stream);
}

void forget_array(const Allocation *array) {
    Words gone = {0};
    for (size_t i = 0; i < levels.capacity; i++)
        if (levels.pairs[i].key && ((Level *)levels.pairs[i].value)->allocation == array)
            PUSH(gone, levels.pairs[i].key);
    EACH(handle, gone) free(map_take(&levels, *handle));
    free(gone.items);
}

void add_level(Handle handle, Level level) {
    free(map_take(&levels, handle));
    map_set(&levels, handle, copy_of(&level, sizeof level));
}
