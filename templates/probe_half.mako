## Tries what gemm/dot/half.mako and the schedules do with half.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

// Adds products to four sums, in half.
kernel void probe_half(global const float4 *left, global const float4 *right, global float4 *sums) {
    half4 sum = convert_half4(*sums);
    sum = mad(convert_half4(*left), convert_half4(*right), sum);
    *sums = convert_float4(sum);
}
