/* The calls that copy and fill memory, each brought to a Transfer. */
#include "internal.h"

static Place place_of(const Place3D *given, uint64_t width, uint64_t height) {
    Place place;
    if (given->type == IN_ARRAY)
        return place_in_array(given->array, given->x, given->y, given->z, &place), place;
    place.pitch = given->pitch ? given->pitch : width;
    place.slice = place.pitch * (given->height ? given->height : height);
    place.address = given->type == IN_HOST ? given->host : given->device;
    place.address += given->z * place.slice + given->y * place.pitch + given->x;
    return place;
}

/* The lock is held. */
Transfer copy_transfer(const Copy3D *copy) {
    return (Transfer){place_of(&copy->to, copy->width, copy->height),
                      place_of(&copy->from, copy->width, copy->height),
                      {copy->width, copy->height, copy->depth}};
}

Transfer fill_transfer(const FillNode *fill) {
    uint64_t row = fill->width * fill->element, pitch = fill->height > 1 ? fill->pitch : row;
    return (Transfer){{fill->address, pitch, pitch * fill->height},
                      .extent = {row, fill->height, 1},
                      fill->value,
                      fill->element};
}

static Transfer linear(uint64_t to, uint64_t from, uint64_t size) {
    return (Transfer){{to, size, size}, {from, size, size}, {size, 1, 1}};
}

/* A variant holds the parameter that is the stream, or 0 for a blocking call; and above that, a detail. */
#define VARIANT(stream, detail) ((stream) | (detail) << 4)
static int detail_of(const Call *call) { return call->variant >> 4; }

static void run_in(Call *call, Handle stream, const Transfer *transfers, size_t count) {
    if (is_capturing(stream)) capture_transfer(call, stream, count == 1 ? transfers : NULL);
    else run_transfers((Work){call->id, .stream = stream}, transfers, count, issue_call, call);
}

static void run(Call *call, const Transfer *transfers, size_t count) {
    int index = call->variant & 15;
    run_in(call, stream_arg(call, index ? index : -1), transfers, count);
    if (!index) finish_group(false), release_printed();
}

static void run_one(Call *call, Transfer transfer) { run(call, &transfer, 1); }

static void copy_linear(Call *call) { run_one(call, linear(arg(call, 0), arg(call, 1), arg(call, 2))); }
static void copy_peer(Call *call) { run_one(call, linear(arg(call, 0), arg(call, 2), arg(call, 4))); }

enum { TO_ARRAY = 1, FROM_ARRAY = 2 };

/* An array takes two parameters, itself and an offset. */
static uint64_t address_in(const Call *call, int *index, bool is_array) {
    Place place = {arg(call, (*index)++)};
    if (is_array) place_in_array(place.address, arg(call, (*index)++), 0, 0, &place);
    return place.address;
}

static void copy_array(Call *call) {
    int index = 0;
    lock();
    uint64_t to = address_in(call, &index, detail_of(call) & TO_ARRAY);
    uint64_t from = address_in(call, &index, detail_of(call) & FROM_ARRAY);
    unlock();
    run_one(call, linear(to, from, arg(call, index)));
}

static void run_copy(Call *call, const Copy3D *copy) {
    lock();
    Transfer transfer = copy_transfer(copy);
    unlock();
    run_one(call, transfer);
}

static Place3D place_3d(Place2D place) {
    return (Place3D){place.x,      place.y,     0, 0,           place.type, place.host,
                     place.device, place.array, 0, place.pitch, 0};
}

static void copy_2d(Call *call) {
    Copy2D copy = {0};
    api_read(&call->registers->frame, &copy, arg(call, 0), sizeof copy);
    run_copy(call, &(Copy3D){place_3d(copy.from), place_3d(copy.to), copy.width, copy.height, 1});
}

static void copy_3d(Call *call) {
    Copy3D copy = {0};
    api_read(&call->registers->frame, &copy, arg(call, 0), sizeof copy);
    run_copy(call, &copy);
}

static void copy_batch(Call *call) {
    const uint64_t *to = pointer(call, 0), *from = pointer(call, 1), *sizes = pointer(call, 2);
    size_t count = to && from && sizes ? arg(call, 3) : 0;
    Transfer *transfers = zeroed(count * sizeof *transfers);
    for (size_t i = 0; i < count; i++) transfers[i] = linear(to[i], from[i], sizes[i]);
    run(call, transfers, count);
    free(transfers);
}

static Place3D batch_place(const BatchOperand *operand, uint64_t element) {
    const uint64_t *at = operand->place;
    if (operand->type == 2)
        return (Place3D){at[0] * element, at[1], at[2], .type = IN_ARRAY, .array = operand->base};
    return (Place3D){.type = IN_DEVICE, .device = operand->base, .pitch = at[0] * element, .height = at[1]};
}

static uint64_t texel_bytes_of(Handle array) {
    const Level *level = map_get(&levels, array);
    return level ? element_bytes(&level->allocation->shape) : 0;
}

static void run_batch(Call *call, const BatchCopy *copies, size_t count) {
    if (!copies) count = 0;
    Transfer *transfers = zeroed(count * sizeof *transfers);
    lock();
    for (size_t i = 0; i < count; i++) {
        const BatchCopy *copy = &copies[i];
        const BatchOperand *array = copy->to.type == 2     ? &copy->to
                                    : copy->from.type == 2 ? &copy->from
                                                           : NULL;
        uint64_t element = array ? texel_bytes_of(array->base) : 1;
        transfers[i] =
            copy_transfer(&(Copy3D){batch_place(&copy->from, element), batch_place(&copy->to, element),
                                    copy->extent[0] * element, copy->extent[1], copy->extent[2]});
    }
    unlock();
    run(call, transfers, count);
    free(transfers);
}

static void copy_3d_batch(Call *call) { run_batch(call, pointer(call, 1), arg(call, 0)); }
static void copy_3d_single(Call *call) { run_batch(call, pointer(call, 0), 1); }

/* The detail is the size of an element. */
static void fill_linear(Call *call) {
    run_one(call,
            fill_transfer(&(FillNode){arg(call, 0), 0, arg(call, 1), detail_of(call), arg(call, 2), 1}));
}

static void fill_2d(Call *call) {
    run_one(call, fill_transfer(&(FillNode){arg(call, 0), arg(call, 1), arg(call, 2), detail_of(call),
                                            arg(call, 3), arg(call, 4)}));
}

static Transfer one_value(uint64_t address, uint64_t value, uint64_t size) {
    return (Transfer){{address, size, size}, .extent = {size, 1, 1}, value, size};
}

static void write_value(Call *call) {
    Transfer transfer = one_value(arg(call, 1), arg(call, 2), call->variant);
    run_in(call, stream_arg(call, 0), &transfer, 1);
}

static void write_values(Call *call) {
    const MemoryOperation *operations = pointer(call, 2);
    VECTOR(Transfer) writes = {0};
    for (uint32_t i = 0; operations && i < arg32(call, 1); i++) {
        uint32_t size = operations[i].operation == 2 ? 4 : operations[i].operation == 5 ? 8 : 0;
        if (size) PUSH(writes, one_value(operations[i].address, operations[i].value, size));
        else expect_host_work();
    }
    run_in(call, stream_arg(call, 0), writes.items, writes.count);
    free(writes.items);
}

const Handler transfer_handlers[] = {
    {"cuMemcpy", copy_linear},
    {"cuMemcpyHtoD_v2", copy_linear},
    {"cuMemcpyDtoH_v2", copy_linear},
    {"cuMemcpyDtoD_v2", copy_linear},
    {"cuMemcpyAsync", copy_linear, 3},
    {"cuMemcpyHtoDAsync_v2", copy_linear, 3},
    {"cuMemcpyDtoHAsync_v2", copy_linear, 3},
    {"cuMemcpyDtoDAsync_v2", copy_linear, 3},
    {"cuMemcpyWithAttributesAsync", copy_linear, 4},
    {"cuMemcpyPeer", copy_peer},
    {"cuMemcpyPeerAsync", copy_peer, 5},
    {"cuMemcpyHtoA_v2", copy_array, VARIANT(0, TO_ARRAY)},
    {"cuMemcpyDtoA_v2", copy_array, VARIANT(0, TO_ARRAY)},
    {"cuMemcpyAtoH_v2", copy_array, VARIANT(0, FROM_ARRAY)},
    {"cuMemcpyAtoD_v2", copy_array, VARIANT(0, FROM_ARRAY)},
    {"cuMemcpyAtoA_v2", copy_array, VARIANT(0, TO_ARRAY | FROM_ARRAY)},
    {"cuMemcpyHtoAAsync_v2", copy_array, VARIANT(4, TO_ARRAY)},
    {"cuMemcpyAtoHAsync_v2", copy_array, VARIANT(4, FROM_ARRAY)},
    {"cuMemcpy2D_v2", copy_2d},
    {"cuMemcpy2DUnaligned_v2", copy_2d},
    {"cuMemcpy2DAsync_v2", copy_2d, 1},
    {"cuMemcpy3D_v2", copy_3d},
    {"cuMemcpy3DPeer", copy_3d},
    {"cuMemcpy3DAsync_v2", copy_3d, 1},
    {"cuMemcpy3DPeerAsync", copy_3d, 1},
    {"cuMemcpyBatchAsync", copy_batch, 8},
    {"cuMemcpyBatchAsync_v2", copy_batch, 7},
    {"cuMemcpy3DBatchAsync", copy_3d_batch, 4},
    {"cuMemcpy3DBatchAsync_v2", copy_3d_batch, 3},
    {"cuMemcpy3DWithAttributesAsync", copy_3d_single, 2},
    {"cuMemsetD8_v2", fill_linear, VARIANT(0, 1)},
    {"cuMemsetD16_v2", fill_linear, VARIANT(0, 2)},
    {"cuMemsetD32_v2", fill_linear, VARIANT(0, 4)},
    {"cuMemsetD8Async", fill_linear, VARIANT(3, 1)},
    {"cuMemsetD16Async", fill_linear, VARIANT(3, 2)},
    {"cuMemsetD32Async", fill_linear, VARIANT(3, 4)},
    {"cuMemsetD2D8_v2", fill_2d, VARIANT(0, 1)},
    {"cuMemsetD2D16_v2", fill_2d, VARIANT(0, 2)},
    {"cuMemsetD2D32_v2", fill_2d, VARIANT(0, 4)},
    {"cuMemsetD2D8Async", fill_2d, VARIANT(5, 1)},
    {"cuMemsetD2D16Async", fill_2d, VARIANT(5, 2)},
    {"cuMemsetD2D32Async", fill_2d, VARIANT(5, 4)},
    {"cuStreamWriteValue32*", write_value, 4},
    {"cuStreamWriteValue64*", write_value, 8},
    {"cuStreamBatchMemOp*", write_values},
    {0},
};
