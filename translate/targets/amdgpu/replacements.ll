; Detours around bugs of AMD's emulator. See also fences.py.

; The same word, but LLVM cannot tell, and so folds nothing across it.
define internal i32 @opaque(i32 %word) alwaysinline nounwind {
  %fenced = call float @llvm.arithmetic.fence.f32(float 2.0)
  %its_bits = bitcast float %fenced to i32
  %zero = sub i32 %its_bits, u0x40000000
  %same = xor i32 %word, %zero
  ret i32 %same
}

define internal double @widen(float %narrow) alwaysinline nounwind {
  %bits = bitcast float %narrow to i32
  %same_bits = call i32 @opaque(i32 %bits)
  %same = bitcast i32 %same_bits to float
  %wide = fpext float %same to double
  %wide_bits = bitcast double %wide to i64
  %zero = call i32 @opaque(i32 0)
  %wide_zero = zext i32 %zero to i64
  %high_zero = shl i64 %wide_zero, 32
  %result_bits = xor i64 %wide_bits, %high_zero
  %result = bitcast i64 %result_bits to double
  ret double %result
}

; The emulator drops the addend of v_bcnt_u32_b32.
define internal i32 @our.ctpop.i32(i32 %word) alwaysinline nounwind {
  %count = call i32 @llvm.ctpop.i32(i32 %word)
  %result = call i32 @opaque(i32 %count)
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
