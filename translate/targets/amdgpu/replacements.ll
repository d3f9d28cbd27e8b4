; Stand-ins for intrinsics. AMD's emulator drops the addend of v_bcnt_u32_b32, so the fence keeps LLVM from
; folding an addition into it. That costs a GPU one instruction.

define internal i32 @our.ctpop.i32(i32 %word) alwaysinline nounwind {
  %count = call i32 @llvm.ctpop.i32(i32 %word)
  %real = bitcast i32 %count to float
  %fenced = call float @llvm.arithmetic.fence.f32(float %real)
  %result = bitcast float %fenced to i32
  ret i32 %result
}

define internal i64 @our.ctpop.i64(i64 %words) alwaysinline nounwind {
  %low = trunc i64 %words to i32
  %upper = lshr i64 %words, 32
  %high = trunc i64 %upper to i32
  %in_low = call i32 @our.ctpop.i32(i32 %low)
  %in_high = call i32 @our.ctpop.i32(i32 %high)
  %count = add i32 %in_low, %in_high
  %result = zext i32 %count to i64
  ret i64 %result
}
