/* The agent's idea of CUDA's structures, against CUDA's own header. It only has to compile. */
#include <cuda.h>

#include "cuda_abi.h"

#define SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), #ours)
#define FIELD(ours, mine, theirs, other) \
    _Static_assert(offsetof(ours, mine) == offsetof(theirs, other), #mine)
#define VALUE(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours)

SIZE(Copy2D, CUDA_MEMCPY2D);
FIELD(Copy2D, to.pitch, CUDA_MEMCPY2D, dstPitch);
SIZE(Copy3D, CUDA_MEMCPY3D);
SIZE(Copy3D, CUDA_MEMCPY3D_PEER);
FIELD(Copy3D, to.array, CUDA_MEMCPY3D, dstArray);
FIELD(Copy3D, from.height, CUDA_MEMCPY3D_PEER, srcHeight);
SIZE(BatchCopy, CUDA_MEMCPY3D_BATCH_OP);
FIELD(BatchCopy, to.place[1], CUDA_MEMCPY3D_BATCH_OP, dst.op.ptr.layerHeight);
FIELD(BatchCopy, to.place[2], CUDA_MEMCPY3D_BATCH_OP, dst.op.array.offset.z);
SIZE(MemoryOperation, CUstreamBatchMemOpParams);
FIELD(MemoryOperation, value, CUstreamBatchMemOpParams, writeValue.value64);
SIZE(ArrayDescriptor, CUDA_ARRAY3D_DESCRIPTOR);
FIELD(ResourceDescriptor, width, CUDA_RESOURCE_DESC, res.linear.sizeInBytes);
FIELD(ResourceDescriptor, pitch, CUDA_RESOURCE_DESC, res.pitch2D.pitchInBytes);
VALUE(TEXTURE_DESCRIPTOR_BYTES, offsetof(CUDA_TEXTURE_DESC, reserved));
SIZE(LaunchAttribute, CUlaunchAttribute);
SIZE(LaunchConfig, CUlaunchConfig);
SIZE(KernelNode, CUDA_KERNEL_NODE_PARAMS_v2);
VALUE(offsetof(KernelNode, kernel), sizeof(CUDA_KERNEL_NODE_PARAMS_v1));
SIZE(FillNode, CUDA_MEMSET_NODE_PARAMS);
SIZE(AllocateNode, CUDA_MEM_ALLOC_NODE_PARAMS);
FIELD(AllocateNode, size, CUDA_MEM_ALLOC_NODE_PARAMS, bytesize);
FIELD(AnyNode, copy, CUgraphNodeParams, memcpy.copyParams);
FIELD(AnyNode, kernel.extra, CUgraphNodeParams, kernel.extra);
FIELD(AnyNode, conditional.size, CUgraphNodeParams, conditional.size);
FIELD(AnyNode, conditional.bodies, CUgraphNodeParams, conditional.phGraph_out);

VALUE(NOT_READY, CUDA_ERROR_NOT_READY);
VALUE(NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED);
VALUE(PTX_TARGET, CU_FUNC_ATTRIBUTE_PTX_VERSION);
VALUE(IN_EITHER, CU_MEMORYTYPE_UNIFIED);
VALUE(NO_TIMING, CU_EVENT_DISABLE_TIMING);
VALUE(RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
VALUE(MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
VALUE(CAPABILITY_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
VALUE(IN_ARRAY, CU_MEMORYTYPE_ARRAY);
VALUE(ATTRIBUTE_COOPERATIVE, CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
VALUE(ATTRIBUTE_CLUSTER, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
VALUE(RESOURCE_PITCHED, CU_RESOURCE_TYPE_PITCH2D);
VALUE(ARRAY_CUBEMAP, CUDA_ARRAY3D_CUBEMAP);
VALUE(NODE_RECORD, CU_GRAPH_NODE_TYPE_EVENT_RECORD);
VALUE(NODE_WAIT_SEMAPHORE, CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT);
VALUE(NODE_FREE, CU_GRAPH_NODE_TYPE_MEM_FREE);
VALUE(NODE_VALUES, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP);
VALUE(NODE_CONDITIONAL, CU_GRAPH_NODE_TYPE_CONDITIONAL);
