/* Arrays, and texture and surface objects. An array has no address, so it is given one that programs do not
 * use, with its texels tightly packed: rows, slices, then mip levels.
 */
#include "agent.h"

#define FIRST_ARRAY_ADDRESS 0x200000000000ul

typedef struct {
    Allocation *allocation;
    uint32_t level;
} Level;

typedef struct {
    uint64_t id, handle, address;
    const Context *context;
    bool surface;
    bool is_unknown; /* the trace does not say what it reads. It has no id if it is not in the trace at all */
} Texture;

typedef struct {
    uint64_t row, rows, slices, offset;
} Extent;

static Map levels; /* by the handle of an array, a mipmapped array or one of its levels */
static VECTOR(Texture) textures;
static uint64_t next_address = FIRST_ARRAY_ADDRESS;

static bool is_compressed(const Shape *shape) { return shape->format >= 0x91 && shape->format <= 0x9E; }

/* Of a texel, or of a block of 4 by 4 where the format is compressed. 0 for the planar video formats. */
static uint64_t element_bytes(const Shape *shape) {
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

static Extent extent_of(const Shape *shape, uint32_t level) {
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

uint64_t texel_bytes_of(Handle array) {
    const Level *level = map_get(&levels, array);
    return level ? element_bytes(&level->allocation->shape) : 0;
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
        if (!status) status = CU(cuMemcpy3DAsync_v2, &copy, array->context->stream);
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

static void add_level(Handle handle, Level level) {
    free(map_take(&levels, handle));
    map_set(&levels, handle, copy_of(&level, sizeof level));
}

enum { FLAT, SOLID, MIPMAPPED };

static void create_array(Call *call) {
    if (proceed(call)) return;
    const ArrayDescriptor *solid = pointer(call, 1);
    const struct {
        size_t width, height;
        uint32_t format, channels;
    } *flat = pointer(call, 1);
    Shape shape = call->variant == FLAT ? (Shape){flat->width, flat->height, 0, flat->format, flat->channels}
                                        : (Shape){solid->width,  solid->height,   solid->depth,
                                                  solid->format, solid->channels, solid->flags};
    if (call->variant == MIPMAPPED) {
        uint64_t longest = MAX(MAX(shape.width, shape.height),
                               shape.flags & (ARRAY_LAYERED | ARRAY_CUBEMAP) ? 1 : shape.depth);
        shape.levels = MIN(MAX(arg32(call, 2), 1), 64u - __builtin_clzl(longest));
    }
    uint64_t size = extent_of(&shape, MAX(shape.levels, 1)).offset;
    if (!size) return note("arrays of format 0x%lx are not captured", shape.format);
    lock();
    Allocation array = {.address = next_address,
                        .size = size,
                        .kind = MEMORY_ARRAY,
                        .context = current_context(),
                        .array = pointee(call, 0),
                        .shape = shape};
    next_address += (PAGES_IN(size) + 1) * PAGE;
    add_level(array.array, (Level){add_allocation(call, 0, array, NULL), 0});
    unlock();
}

static void get_level(Call *call) {
    if (proceed(call)) return;
    lock();
    const Level *whole = map_get(&levels, arg(call, 1));
    if (whole) add_level(pointee(call, 0), (Level){whole->allocation, arg32(call, 2)});
    unlock();
}

static void destroy_array(Call *call) {
    settle(true);
    lock();
    const Level *level = map_get(&levels, arg(call, 0));
    if (level && level->allocation->array == arg(call, 0))
        remove_allocation(plain_step(call, STEP_FREE), level->allocation);
    unlock();
    proceed(call);
}

static bool locate(const ResourceDescriptor *resource, Place *place, Shape *shape) {
    *place = (Place){resource->base, resource->type == RESOURCE_PITCHED ? resource->pitch : 0};
    *shape = (Shape){resource->width, 0, 0, resource->format, resource->channels};
    if (resource->type == RESOURCE_PITCHED) shape->height = resource->height;
    if (resource->type == RESOURCE_LINEAR) shape->width /= MAX(element_bytes(shape), 1);
    if (resource->type >= RESOURCE_LINEAR) return true;
    if (!place_in_array(resource->base, 0, 0, 0, place)) return false;
    const Level *level = map_get(&levels, resource->base);
    place->pitch = 0;
    *shape = level->allocation->shape;
    if (resource->type == RESOURCE_ARRAY) { /* maybe one level of several */
        shape->levels = 0;
        shape->width = MAX(shape->width >> level->level, 1);
        if (shape->height) shape->height = MAX(shape->height >> level->level, 1);
        if (shape->depth) shape->depth = extent_of(shape, level->level).slices;
    }
    return true;
}

static void count_surface(const Texture *texture, int change) {
    Allocation *array = texture->surface ? allocation_at(texture->address) : NULL;
    if (array) array->surfaces += change;
}

/* The variant is true for a surface. */
static void create_texture(Call *call) {
    if (proceed(call)) return;
    const ResourceDescriptor *resource = pointer(call, 1);
    bool surface = call->variant;
    Place place;
    Shape shape;
    lock();
    if (!surface && arg(call, 3)) note("a texture has a resource view, which is not captured");
    if (!locate(resource, &place, &shape)) {
        PUSH(textures, (Texture){0, pointee(call, 0), 0, current_context(), surface, true});
    } else {
        Texture texture = {next_id(SESSION_TEXTURES), pointee(call, 0), place.address,
                           current_context(),         surface,          !surface && arg(call, 3)};
        PUSH(textures, texture);
        count_surface(&texture, 1);
        emit(EVENT_TEXTURE,
             WORDS(plain_step(call, STEP_ALLOCATE), texture.id, texture.handle, resource->type, place.address,
                   place.pitch, surface, shape.width, shape.height, shape.depth, shape.format, shape.channels,
                   shape.flags, shape.levels),
             pointer(call, 2), surface ? 0 : TEXTURE_DESCRIPTOR_BYTES);
    }
    unlock();
}

static void remove_texture(const Call *call, size_t index) {
    if (textures.items[index].id)
        emit(EVENT_UNTEXTURE, WORDS(plain_step(call, STEP_FREE), textures.items[index].id), NULL, 0);
    count_surface(&textures.items[index], -1);
    REMOVE(textures, index);
}

static void destroy_texture(Call *call) {
    lock();
    const Context *context = current_context();
    for (size_t i = textures.count; i--;) {
        const Texture *texture = &textures.items[i];
        if (texture->handle == arg(call, 0) && texture->surface == call->variant &&
            texture->context == context)
            remove_texture(call, i);
    }
    unlock();
    proceed(call);
}

void forget_textures(const Call *call, const Context *context) {
    for (size_t i = textures.count; i--;)
        if (textures.items[i].context == context) remove_texture(call, i);
}

bool has_unknown_textures(void) {
    EACH(texture, textures)
        if (texture->is_unknown) return true;
    return false;
}

void each_textured(void (*visit)(uint64_t address)) {
    EACH(texture, textures) visit(texture->address);
}

const Handler array_handlers[] = {
    {"cuArrayCreate_v2", create_array, FLAT},
    {"cuArray3DCreate_v2", create_array, SOLID},
    {"cuMipmappedArrayCreate", create_array, MIPMAPPED},
    {"cuMipmappedArrayGetLevel", get_level},
    {"cuArrayDestroy", destroy_array},
    {"cuMipmappedArrayDestroy", destroy_array},
    {"cuTexObjectCreate", create_texture, false},
    {"cuSurfObjectCreate", create_texture, true},
    {"cuTexObjectDestroy", destroy_texture, false},
    {"cuSurfObjectDestroy", destroy_texture, true},
    {0},
};
