## AMX's eight tile registers, which the compiler knows nothing of. A stride is in bytes.

## `shapes` gives the rows of each register, and the bytes of a row.
<%def name="configure(shapes)">\
    const uchar shapes[64] __attribute__((aligned(64))) = {
        1,  // the palette
% for n, (rows, row_bytes) in enumerate(shapes):
        [${16 + 2 * n}] = ${row_bytes}, [${48 + n}] = ${rows},
% endfor
    };
    __asm__ volatile("ldtilecfg (%0)" :: "r"(shapes) : "memory");\
</%def>

<%def name="release()">__asm__ volatile("tilerelease");</%def>

<%def name="zero(n)">__asm__ volatile("tilezero %%tmm${n}" :);</%def>

<%def name="load(n, start, stride)">\
__asm__ volatile("tileloadd (%0,%1), %%tmm${n}" :: "r"(${start}), "r"((long)${stride}) : "memory");\
</%def>

<%def name="store(n, start, stride)">\
__asm__ volatile("tilestored %%tmm${n}, (%0,%1)" :: "r"(${start}), "r"((long)${stride}) : "memory");\
</%def>

## Adds `left` times `right` to `sums`. A row of `right` has one quad of each column.
<%def name="multiply(sums, left, right)">\
__asm__ volatile("tdpbssd %%tmm${right}, %%tmm${left}, %%tmm${sums}" :);\
</%def>
