## NVIDIA's mma.sync, m16n8k16 and m16n8k32. Every instruction has these defs:
##
##     declarations()        what must stand before a function that uses it
##     attributes(is_roomy)  what must stand before the kernel, which `is_roomy` if it needs more than `lane_sums`
##     multiply()            statements that return `sums` plus the product of `left` and `right`
##     subtract_halves()     statements that return the bits of the four halves in `pairs`, less the two in `bias`
##     place(i)              for the stand-in: declares the `row` and `col` of a lane's sum i, as the vendor states them
<%page args="fragment"/>

<%def name="declarations()"></%def>
<%def name="attributes(is_roomy)"></%def>

<%def name="multiply()">\
    ${fragment.sums.scalar.c} ${", ".join(f"sum{i} = sums.s{i}" for i in range(4))};
    __asm__ volatile(
% if fragment.element.is_float:
        "mma.sync.aligned.m16n8k16.row.col.f32.${fragment.element.tag}.${fragment.element.tag}.f32 "
% else:
        "mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 "
% endif
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : ${", ".join(f'"+{"f" if fragment.element.is_float else "r"}"(sum{i})' for i in range(4))}
        : "r"(left.s0), "r"(left.s1), "r"(left.s2), "r"(left.s3), "r"(right.s0), "r"(right.s1));
    return (${fragment.sums})(sum0, sum1, sum2, sum3);\
</%def>

<%def name="subtract_halves()">\
    uint low, high;
    __asm__("sub.f16x2 %0, %1, %2;" : "=r"(low) : "r"(pairs.lo), "r"(bias));
    __asm__("sub.f16x2 %0, %1, %2;" : "=r"(high) : "r"(pairs.hi), "r"(bias));
    return as_ushort4((uint2)(low, high));\
</%def>

<%def name="place(i)">const int row = lane / 4 + ${i} / 2 * 8, col = lane % 4 * 2 + ${i} % 2;</%def>
