/* The calls that make and destroy arrays, and texture and surface objects. */
#include "internal.h"

#define FIRST_ARRAY_ADDRESS 0x200000000000ull

static uint64_t next_address = FIRST_ARRAY_ADDRESS;

enum { ARRAY_2D, ARRAY_3D, MIPMAPPED };

static void create_array(Call *call) {
    const ArrayDescriptor *given_3d = pointer(call, 1);
    const struct {
        size_t width, height;
        uint32_t format, channels;
    } *given_2d = pointer(call, 1);
    Shape shape = call->variant == ARRAY_2D
                      ? (Shape){given_2d->width, given_2d->height, 0, given_2d->format, given_2d->channels}
                      : (Shape){given_3d->width,  given_3d->height,   given_3d->depth,
                                given_3d->format, given_3d->channels, given_3d->flags};
    if (call->variant == MIPMAPPED) {
        uint64_t longest = MAX(MAX(shape.width, shape.height),
                               shape.flags & (ARRAY_LAYERED | ARRAY_CUBEMAP) ? 1 : shape.depth);
        shape.levels = MIN(MAX(arg32(call, 2), 1), 64u - __builtin_clzl(longest));
    }
    uint64_t size = extent_of(&shape, MAX(shape.levels, 1)).offset;
    if (!size) return note("arrays of format 0x%" PRIx64 " are not captured", shape.format);
    Allocation array = {.address = next_address,
                        .size = size,
                        .kind = MEMORY_ARRAY,
                        .context = current_context(),
                        .array = pointee(call, 0),
                        .shape = shape};
    next_address += (PAGES_IN(size) + 1) * PAGE;
    add_level(array.array, (Level){add_allocation(call->id, 0, array, NULL), 0});
}

static void get_level(Call *call) {
    const Level *whole = map_get(&levels, arg(call, 1));
    if (whole) add_level(pointee(call, 0), (Level){whole->allocation, arg32(call, 2)});
}

static void destroy_array(Call *call) {
    const Level *level = map_get(&levels, arg(call, 0));
    if (level && level->allocation->array == arg(call, 0)) remove_allocation(call->id, 0, level->allocation);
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
    const ResourceDescriptor *resource = pointer(call, 1);
    bool surface = call->variant;
    Place place;
    Shape shape;
    if (!surface && arg(call, 3)) note("a texture has a resource view, which is not captured");
    if (!locate(resource, &place, &shape)) {
        PUSH(textures, (Texture){0, pointee(call, 0), 0, current_context(), surface, true});
    } else {
        Texture texture = {next_id(SESSION_TEXTURES), pointee(call, 0), place.address,
                           current_context(),         surface,          !surface && arg(call, 3)};
        PUSH(textures, texture);
        count_surface(&texture, 1);
        emit(EVENT_TEXTURE,
             WORDS(plain_step(call->id, STEP_ALLOCATE), texture.id, texture.handle, resource->type,
                   place.address, place.pitch, surface, shape.width, shape.height, shape.depth, shape.format,
                   shape.channels, shape.flags, shape.levels),
             pointer(call, 2), surface ? 0 : TEXTURE_DESCRIPTOR_BYTES);
    }
}

static void remove_texture(const Call *call, size_t index) {
    if (textures.items[index].id)
        emit(EVENT_UNTEXTURE, WORDS(plain_step(call->id, STEP_FREE), textures.items[index].id), NULL, 0);
    count_surface(&textures.items[index], -1);
    REMOVE(textures, index);
}

static void destroy_texture(Call *call) {
    const Context *context = current_context();
    for (size_t i = textures.count; i--;) {
        const Texture *texture = &textures.items[i];
        if (texture->handle == arg(call, 0) && texture->surface == call->variant &&
            texture->context == context)
            remove_texture(call, i);
    }
}

void forget_textures(const Call *call, const Context *context) {
    for (size_t i = textures.count; i--;)
        if (textures.items[i].context == context) remove_texture(call, i);
}

const Handler array_handlers[] = {
    {"cuArrayCreate_v2", create_array, ARRAY_2D, AFTER},
    {"cuArray3DCreate_v2", create_array, ARRAY_3D, AFTER},
    {"cuMipmappedArrayCreate", create_array, MIPMAPPED, AFTER},
    {"cuMipmappedArrayGetLevel", get_level, .when = AFTER},
    {"cuArrayDestroy", destroy_array, .when = BEFORE_WHEN_IDLE},
    {"cuMipmappedArrayDestroy", destroy_array, .when = BEFORE_WHEN_IDLE},
    {"cuTexObjectCreate", create_texture, false, AFTER},
    {"cuSurfObjectCreate", create_texture, true, AFTER},
    {"cuTexObjectDestroy", destroy_texture, false, BEFORE},
    {"cuSurfObjectDestroy", destroy_texture, true, BEFORE},
    {0},
};
