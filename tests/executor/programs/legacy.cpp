// The driver API of CUDA 2 to 4: launches that are set up call by call, references, and the PTX of those days.
#include <cuda.h>
#include <initializer_list>
#include <string>

#include "answers.h"

static const char REFERENCES[] = R"(
.version 3.1
.target sm_30
.address_size 64
.global .texref line;
.global .texref plane;
.global .surfref sheet;
.entry place(.param .u64 out, .param .u32 whole, .param .f32 part) {
    .reg .u64 a, o; .reg .u32 v<8>;
    ld.param.u64 a, [out]; ld.param.u32 v0, [whole]; ld.param.b32 v1, [part];
    mov.u32 v2, %nctaid.x; mov.u32 v3, %nctaid.y; mov.u32 v4, %ntid.x; mov.u32 v5, %ntid.y; mov.u32 v6, %ntid.z;
    st.global.v4.u32 [a], {v0, v1, v2, v3}; st.global.v4.u32 [a+16], {v4, v5, v6, v6}; ret;
}
.entry fetch(.param .u64 out) {
    .reg .u64 a, o; .reg .u32 t, v<4>;
    ld.param.u64 a, [out]; mov.u32 t, %tid.x; mul.wide.u32 o, t, 4; add.u64 a, a, o;
    tex.1d.v4.u32.s32 {v0, v1, v2, v3}, [line, {t}]; st.global.u32 [a], v0; ret;
}
.entry sample(.param .u64 out) {
    .reg .u64 a, o, h; .reg .u32 t; .reg .f32 x, v<4>;
    ld.param.u64 a, [out]; mov.u32 t, %tid.x; mul.wide.u32 o, t, 4; add.u64 a, a, o;
    cvt.rn.f32.u32 x, t; fma.rn.f32 x, x, 0.75, -1.0; mov.u64 h, plane;
    tex.2d.v4.f32.f32 {v0, v1, v2, v3}, [h, {x, x}]; st.global.f32 [a], v0; ret;
}
.entry paint(.param .u64 out) {
    .reg .u64 a; .reg .u32 t, x, w; .reg .f32 v;
    ld.param.u64 a, [out]; mov.u32 t, %tid.x; shl.b32 x, t, 2; cvt.rn.f32.u32 v, t;
    sust.b.2d.b32.trap [sheet, {x, t}], {v};
    suq.width.b32 w, [sheet]; txq.height.b32 x, [plane]; st.global.v2.u32 [a], {w, x}; ret;
}
)";

static CUdeviceptr out;

static void show(const char *what) {
    unsigned words[8];
    MUST(cuMemcpyDtoH(words, out, sizeof words));
    printf("%s:", what);
    for (unsigned word : words) printf(" %x", word);
    puts("");
    MUST(cuMemsetD32(out, 0, 8));
}

static CUfunction function(CUmodule module, const char *name) {
    CUfunction found;
    MUST(cuModuleGetFunction(&found, module, name));
    return found;
}

static void run(CUmodule module, const char *name, const char *what) {
    void *parameters[] = {&out};
    MUST(cuLaunchKernel(function(module, name), 1, 1, 1, 8, 1, 1, 32, 0, parameters, 0));
    show(what);
}

static void launches(CUmodule module) {
    CUfunction place = function(module, "place");
    CUstream stream;
    MUST(cuStreamCreate(&stream, 0));
    ASK(cuParamSetv(place, 0, &out, 8));
    ASK(cuParamSeti(place, 8, 77));
    ASK(cuParamSetf(place, 12, 1.5f));
    ASK(cuParamSetSize(place, 16));
    ASK(cuFuncSetBlockShape(place, 4, 3, 2));
    ASK(cuFuncSetSharedSize(place, 64));
    ASK(cuLaunch(place));
    show("cuLaunch");
    for (unsigned value : {1, 2, 3}) {
        MUST(cuParamSeti(place, 8, value));
        MUST(cuLaunchGrid(place, 5, 6));
        show("cuLaunchGrid");
    }
    ASK(cuLaunchGridAsync(place, 7, 1, stream));
    show("cuLaunchGridAsync");
    ASK(cuLaunchGrid(place, 0, 1));
    ASK(cuParamSeti(place, 100000, 1));
}

static void describe(CUtexref reference) {
    CUaddress_mode mode;
    CUfilter_mode filter, between;
    CUarray_format format;
    unsigned flags;
    int channels, anisotropy;
    float bias, least, most, border[4];
    MUST(cuTexRefGetAddressMode(&mode, reference, 1));
    MUST(cuTexRefGetFilterMode(&filter, reference));
    MUST(cuTexRefGetMipmapFilterMode(&between, reference));
    MUST(cuTexRefGetFormat(&format, &channels, reference));
    MUST(cuTexRefGetFlags(&flags, reference));
    MUST(cuTexRefGetMaxAnisotropy(&anisotropy, reference));
    MUST(cuTexRefGetMipmapLevelBias(&bias, reference));
    MUST(cuTexRefGetMipmapLevelClamp(&least, &most, reference));
    MUST(cuTexRefGetBorderColor(border, reference));
    printf("mode %d filters %d %d format %d x %d flags %u anisotropy %d levels %g %g %g border %g\n", mode, filter,
           between, format, channels, flags, anisotropy, bias, least, most, border[0]);
}

static void references(CUmodule module) {
    CUtexref line, plane, again;
    CUsurfref sheet;
    CUdeviceptr data, address;
    CUarray array, plain, found;
    size_t offset = 1;
    float texels[1024], border[] = {9, 0, 0, 0};
    for (int i = 0; i < 1024; i++) texels[i] = i;
    MUST(cuMemAlloc(&data, sizeof texels));
    MUST(cuMemcpyHtoD(data, texels, sizeof texels));
    ASK(cuModuleGetTexRef(&line, module, "missing"));
    ASK(cuModuleGetTexRef(&line, module, "sheet"));
    ASK(cuModuleGetGlobal(&address, &offset, module, "line"));
    ASK(cuModuleGetTexRef(&line, module, "line"));
    ASK(cuModuleGetTexRef(&again, module, "line"));
    SHOW(line == again);
    MUST(cuModuleGetTexRef(&plane, module, "plane"));
    ASK(cuModuleGetSurfRef(&sheet, module, "sheet"));
    describe(line);
    ASK(cuTexRefGetAddress(&address, line));
    ASK(cuTexRefGetArray(&found, line));
    ASK(cuSurfRefGetArray(&found, sheet));
    ASK(cuTexRefSetAddress(&offset, line, data, 24));
    SHOW(offset);
    ASK(cuTexRefSetFormat(line, CU_AD_FORMAT_FLOAT, 1));
    ASK(cuParamSetTexRef(function(module, "fetch"), CU_PARAM_TR_DEFAULT, line));
    run(module, "fetch", "linear");
    MUST(cuTexRefSetFormat(line, CU_AD_FORMAT_UNSIGNED_INT16, 1));
    run(module, "fetch", "normalised");
    MUST(cuTexRefSetFlags(line, CU_TRSF_READ_AS_INTEGER));
    run(module, "fetch", "integers");
    MUST(cuTexRefSetFormat(line, CU_AD_FORMAT_FLOAT, 1));
    ASK(cuTexRefSetAddress(&offset, line, data + 520, 16));
    SHOW(offset);
    ASK(cuTexRefGetAddress(&address, line));
    SHOW(address - data);
    run(module, "fetch", "with an offset");
    ASK(cuTexRefSetAddress(0, line, data + 520, 16));
    ASK(cuTexRefSetFormat(line, CU_AD_FORMAT_FLOAT, 3));
    ASK(cuTexRefSetAddressMode(line, 3, CU_TR_ADDRESS_MODE_WRAP));
    ASK(cuTexRefSetFilterMode(line, (CUfilter_mode)5));
    ASK(cuTexRefSetFlags(0, 0));

    CUDA_ARRAY_DESCRIPTOR rows = {8, 8, CU_AD_FORMAT_FLOAT, 1};
    ASK(cuTexRefSetAddress2D(plane, &rows, data + 4, 64));
    ASK(cuTexRefSetAddress2D(plane, &rows, data, 36));
    ASK(cuTexRefSetAddress2D(plane, &rows, data, 64));
    run(module, "sample", "pitched");
    CUDA_ARRAY3D_DESCRIPTOR shape = {8, 8, 0, CU_AD_FORMAT_FLOAT, 1, CUDA_ARRAY3D_SURFACE_LDST};
    MUST(cuArray3DCreate(&array, &shape));
    MUST(cuArrayCreate(&plain, &rows));
    CUDA_MEMCPY2D copy = {};
    copy.srcMemoryType = CU_MEMORYTYPE_HOST, copy.srcHost = texels, copy.srcPitch = copy.WidthInBytes = 32;
    copy.dstMemoryType = CU_MEMORYTYPE_ARRAY, copy.dstArray = array, copy.Height = 8;
    MUST(cuMemcpy2D(&copy));
    ASK(cuTexRefSetArray(plane, array, CU_TRSA_OVERRIDE_FORMAT));
    ASK(cuTexRefGetArray(&found, plane));
    SHOW(found == array);
    run(module, "sample", "array");
    MUST(cuTexRefSetFilterMode(plane, CU_TR_FILTER_MODE_LINEAR));
    run(module, "sample", "filtered");
    MUST(cuTexRefSetFlags(plane, CU_TRSF_NORMALIZED_COORDINATES));
    run(module, "sample", "normalised coordinates");
    MUST(cuTexRefSetAddressMode(plane, 1, CU_TR_ADDRESS_MODE_BORDER));
    MUST(cuTexRefSetBorderColor(plane, border));
    run(module, "sample", "border");
    describe(plane);
    ASK(cuSurfRefSetArray(sheet, plain, 0));
    ASK(cuSurfRefSetArray(sheet, array, 0));
    run(module, "paint", "sizes");
    run(module, "sample", "painted");

    CUgraph graph;
    CUgraphExec executable;
    CUgraphNode node;
    void *parameters[] = {&out};
    CUDA_KERNEL_NODE_PARAMS launch = {function(module, "fetch"), 1, 1, 1, 8, 1, 1, 0, parameters};
    MUST(cuGraphCreate(&graph, 0));
    MUST(cuTexRefSetAddress(&offset, line, data, 32));
    ASK(cuGraphAddKernelNode(&node, graph, 0, 0, &launch));
    MUST(cuTexRefSetAddress(&offset, line, data + 512, 32));
    ASK(cuGraphInstantiate(&executable, graph, 0));
    MUST(cuTexRefSetAddress(&offset, line, data + 1024, 32));
    ASK(cuGraphLaunch(executable, 0));
    show("a graph");

    ASK(cuTexRefCreate(&again));
    ASK(cuTexRefSetFlags(again, 0));
    ASK(cuTexRefDestroy(again));
    ASK(cuTexRefSetAddress(&offset, line, 0, 0));
}

// `body` leaves a word in %r1. It finds the thread's number in %r0.
static void old_ptx(const char *what, const char *head, const char *declarations, const char *body) {
    std::string text = std::string(head) + "\n\t// nvopencc\n\t.file\t1\t\"<command-line>\"\n" + declarations + R"(
	.entry old (
		.param .u64 __cudaparm_old_out)
	{
	.reg .u16 %rh<4>;
	.reg .u32 %r<9>;
	.reg .u64 %rd<6>;
	.reg .f32 %f<6>;
	.reg .f64 %fd<3>;
	.reg .pred %p<3>;
	.loc	1	5	0
$LDWbegin_old:
	cvt.u32.u16 	%r0, %tid.x;
)" + body + R"(
	ld.param.u64 	%rd1, [__cudaparm_old_out];
	mul.wide.u32 	%rd2, %r0, 4;
	add.u64 	%rd3, %rd1, %rd2;
	st.global.u32 	[%rd3+0], %r1;
	exit;
$LDWend_old:
	} // old
)";
    CUmodule module;
    CUtexref texture;
    if (CUresult status = cuModuleLoadData(&module, text.c_str())) return (void)printf("%s -> %d\n", what, status);
    if (!cuModuleGetTexRef(&texture, module, "words")) {
        CUdeviceptr data;
        MUST(cuMemAlloc(&data, 16));
        MUST(cuMemsetD32(data, 0x1234, 4));
        MUST(cuTexRefSetFormat(texture, CU_AD_FORMAT_UNSIGNED_INT32, 1));
        MUST(cuTexRefSetAddress(0, texture, data, 16));
    }
    run(module, "old", what);
    MUST(cuModuleUnload(module));
}

static void old_toolkits() {
    const char *tesla = ".version 2.1\n.target sm_13", *fermi = ".version 2.3\n.target sm_20\n.address_size 64";
    const char *kepler = ".version 4.3\n.target sm_35, texmode_unified\n.address_size 64";
    const char *subnormal = "mov.b32 %f1, %r0; add.f32 %f2, %f1, %f1; mov.b32 %r1, %f2;";
    const char *product = "cvt.rn.f32.u32 %f1, %r0; add.f32 %f1, %f1, 0f3F8CCCCD; mul.rn.f32 %f2, %f1, %f1;"
                          "neg.f32 %f2, %f2; mad.f32 %f3, %f1, %f1, %f2; mov.b32 %r1, %f3;";
    const char *fetch = "mov.s32 %r2, 0; tex.1d.v4.u32.s32 {%r1,%r3,%r4,%r5},[words,{%r0,%r2,%r2,%r2}];";
    old_ptx("16-bit indices", tesla, "", "mov.u16 %rh1, %ntid.x; mov.u16 %rh2, %nctaid.y; mul.wide.u16 %r2, %rh1, %rh2;"
                                         "mul24.lo.u32 %r1, %r2, %r0;");
    old_ptx("subnormals on sm_13", tesla, "", subnormal);
    old_ptx("subnormals on sm_20", fermi, "", subnormal);
    old_ptx("mad on sm_13", tesla, "", product);
    old_ptx("compared subnormals", tesla, "", "mov.b32 %f1, %r0; set.gt.u32.f32 %r1, %f1, 0f00000000;");
    old_ptx("division on sm_13", tesla, "", "cvt.rn.f32.u32 %f1, %r0; div.full.f32 %f2, %f1, 0f40800000; mov.b32 %r1, %f2;");
    old_ptx("doubles on sm_13", tesla, "", "cvt.rn.f64.u32 %fd1, %r0; mad.rn.f64 %fd2, %fd1, %fd1, %fd1; cvt.rzi.u32.f64 %r1, %fd2;");
    old_ptx("ISA 1.4", ".version 1.4\n.target sm_10, map_f64_to_f32", "", subnormal);
    old_ptx(".tex", ".version 1.4\n.target sm_11", ".tex .u64 words;", fetch);
    old_ptx("four coordinates", fermi, ".global .texref words;", fetch);
    old_ptx("no address size", ".version 2.2\n.target sm_20", ".const .align 4 .b8 table[8] = {1,2,3,4,5,6,7,8};",
            "mov.u64 %rd4, table; cvt.u64.u32 %rd5, %r0; add.u64 %rd4, %rd4, %rd5; ld.const.u8 %r1, [%rd4+0];");
    old_ptx("shared memory", fermi, ".extern .shared .align 4 .b8 tile[];",
            "mov.u64 %rd4, tile; mul.wide.u32 %rd5, %r0, 4; add.u64 %rd5, %rd4, %rd5; st.shared.u32 [%rd5+0], %r0;"
            "membar.cta; bar.sync 0; ld.volatile.shared.u32 %r1, [tile+12];");
    old_ptx("registers as parameters", tesla, ".func (.reg .u32 %twice) doubled (.reg .u32 %x) { add.u32 %twice, %x, %x; ret; }",
            "call.uni (%r1), doubled, (%r0);");
    old_ptx("a call", fermi,
            ".visible .func (.param .s32 __cudaretf_f) f (.param .s32 __cudaparmf1_f)\n"
            ".visible .func (.param .s32 __cudaretf_f) f (.param .s32 __cudaparmf1_f)\n"
            "{ .reg .u32 %r<3>; ld.param.u32 %r1, [__cudaparmf1_f]; not.b32 %r2, %r1; st.param.s32 [__cudaretf_f], %r2; ret; }",
            ".param .s32 __cudareta_f; .param .s32 __cudaparma1_f; st.param.s32 [__cudaparma1_f], %r0;"
            "call.uni (__cudareta_f), f, (__cudaparma1_f); ld.param.s32 %r1, [__cudareta_f];");
    old_ptx("votes", fermi, "", "setp.gt.u32 %p1, %r0, 2; vote.ballot.b32 %r1, %p1; vote.all.pred %p2, %p1; @%p2 mov.u32 %r1, 0;");
    old_ptx("shuffles", kepler, "", "shfl.up.b32 %r2|%p1, %r0, 1, 0; shfl.bfly.b32 %r1, %r2, 3, 31; @!%p1 add.u32 %r1, %r1, 16;");
    old_ptx("uniform loads", fermi, ".global .u32 seven = 7;", "ldu.global.u32 %r1, [seven];");
}

int main(int arguments, char **argv) {
    line_buffered();
    CUcontext context;
    CUmodule module;
    MUST(cuInit(0));
    MUST(cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cuCtxSetCurrent(context));
    MUST(cuMemAlloc(&out, 256));
    MUST(cuMemsetD32(out, 0, 64));
    MUST(cuModuleLoadData(&module, REFERENCES));
    const std::string scene = arguments > 1 ? argv[1] : "";
    if (scene == "") old_toolkits();
    if (scene != "launches") references(module);
    if (scene != "") launches(module);
}
