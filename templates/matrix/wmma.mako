## AMD's RDNA3 WMMA, 16 x 16 x 16 in waves of 32. The defs are those that mma_sync.mako describes.
<%page args="fragment"/>

<%def name="declarations()">\
// On any other target the built-in would not be an error, but end the process.
#if !defined(__GFX11__) || (defined(__AMDGCN_WAVEFRONT_SIZE) && __AMDGCN_WAVEFRONT_SIZE != 32)
#error "WMMA needs RDNA3 in waves of 32"
#endif
% if fragment.element.tag == "f16":
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
% endif
</%def>

<%def name="attributes(is_roomy)"></%def>

<%def name="multiply()">\
% if fragment.element.tag == "f16":
    return __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(as_half16(left), as_half16(right), sums);\
% elif fragment.element.tag == "bf16":
    return __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(as_short16(left), as_short16(right), sums);\
% else:
    return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, as_int4(left), false, as_int4(right), sums, false);\
% endif
</%def>

<%def name="subtract_halves()">return as_ushort4(as_half4(pairs) - as_half4((uint2)bias));</%def>

<%def name="place(i)">const int row = 2 * ${i} + lane / 16, col = lane % 16;</%def>
