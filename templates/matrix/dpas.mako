## Intel's cl_intel_subgroup_matrix_multiply_accumulate, on eight rows. The defs are those that mma_sync.mako describes.
<%page args="fragment"/>

<%def name="declarations()">\
% if fragment.element.tag == "f16":
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
% endif
// Older compilers have it, but do not declare it.
${fragment.sums} __attribute__((overloadable)) ${_name()}(${_left()} a, ${_right()} b, ${fragment.sums} acc);\
</%def>

<%def name="attributes(is_roomy)">\
% if is_roomy:
__attribute__((annotate("num-thread-per-eu 4")))  // half as many threads, each with 256 registers
% endif
__attribute__((intel_reqd_sub_group_size(${fragment.lanes})))
</%def>

<%def name="multiply()">return ${_name()}(as_${_left()}(left), as_${_right()}(right), sums);</%def>

<%def name="subtract_halves()">return as_ushort4(as_half4(pairs) - as_half4((uint2)bias));</%def>

<%def name="place(i)">const int row = ${i}, col = lane;</%def>

<%def name="_name()">\
% if fragment.element.is_float:
intel_sub_group_${fragment.element.tag}_${fragment.element.tag}_matrix_mad_k16\
% else:
intel_sub_group_i8_u8_matrix_mad_k32\
% endif
</%def>

<%def name="_left()">${fragment.operand("left").mask}</%def>
<%def name="_right()">${"int8" if fragment.element.is_float else "uint8"}</%def>
