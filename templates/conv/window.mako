## Coordinates in a sliding window, from the parameters that clkern/kernels/conv/window.py lists.
<%page args=""/>

<%def name="divide(n, divisor)" filter="trim" buffered="True">
divide_by_i32x1(${n}, ${divisor}_magic, ${divisor}_shift)
</%def>

## Declares `names`, slowest first, as the digits of `index`. Each but the first has a run-time divisor.
<%def name="digits(index, names, divisors)">\
% if len(names) == 1:
    const int ${names[0]} = ${index};
% else:
    const int ${names[-1]}_rest = ${divide(index, divisors[-1])};
    const int ${names[-1]} = ${index} - ${names[-1]}_rest * ${divisors[-1]};
    ${digits(f"{names[-1]}_rest", names[:-1], divisors[:-1])}\
% endif
</%def>

## Declares tap_<axis><suffix>: how many cells the tap numbered `tap` lies from the window's corner.
## The `taps` of an OpenAxis are the name of a divisor.
<%def name="tap_cells(axes, tap, suffix='')">\
% if len(axes) == 1:
    const int tap_${axes[0].name}${suffix} = ${times(tap, axes[0].dilation)};
% elif axes and isinstance(axes[-1].taps, str):
    const int line_${axes[-1].name}${suffix} = ${divide(tap, axes[-1].taps)};
    ${tap_cells(axes[:-1], f"line_{axes[-1].name}{suffix}", suffix)}\
    ${tap_cells(axes[-1:], f"{tap} - line_{axes[-1].name}{suffix} * {axes[-1].taps}", suffix)}\
% elif axes:
    ${tap_cells(axes[:-1], over(tap, axes[-1].taps), suffix)}\
    const int tap_${axes[-1].name}${suffix} = ${times(modulo(tap, axes[-1].taps), axes[-1].dilation)};
% endif
</%def>

## The place in C order of the cell whose coordinates are named as the `axes`, which have <size>_<axis> cells.
<%def name="place(axes, size)" filter="trim" buffered="True">
${plus(times(place(axes[:-1], size), f"{size}_{axes[-1].name}"), axes[-1].name) if axes else 0}
</%def>

## The first cell of the window of the output `out`. It is negative in the padding.
<%def name="corner(axis, out)" filter="trim" buffered="True">${times(out, axis.stride)} - before_${axis.name}</%def>

## Whether `cells` cells from `first` on all lie in the input.
<%def name="is_inside(axis, first, cells=1)" filter="trim" buffered="True">
% if str(cells) == "1":
(uint)${grouped(first)} < (uint)size_${axis.name}
% else:
${first} >= 0 && ${first} <= size_${axis.name} - ${grouped(cells)}
% endif
</%def>

## The vector `v` of every `stride`th cell of `x` from `pointer` on. It may read width * stride cells.
<%def name="line(x, v, pointer, stride)" filter="trim" buffered="True">
${v.convert(_every(v.of(x.type), pointer, stride), x.type)}
</%def>

<%def name="_every(v, pointer, stride)" filter="trim" buffered="True">
% if stride == 1 or v.width == 1:
${v.load(pointer)}
% elif stride in (2, 4):
(${v})(\
(${_every(v, pointer, stride // 2)}).even, (${_every(v, plus(pointer, stride // 2 * v.width), stride // 2)}).even)
% else:
gather_${v.tag}(${pointer}, ${stride}, ${v.width})
% endif
</%def>

<%def name="read_inside(x, v, stride)">\
// The cells at `p` whose lanes are `inside`, and else `others`. Only at the array's ends are they read one by one.
INLINE ${v} read_inside(
    global const ${x.type.stored} *p, ${v.mask} inside, ${v} others,
    global const ${x.type.stored} *x, long low, long high
) {
    if (p - x >= low && p - x <= high - ${v.width * stride}) return inside ? ${line(x, v, "p", stride)} : others;
    ${v.mask.scalar.c} wanted[${v.width}];
    ${v.scalar.c} cells[${v.width}];
    ${v.mask.vstore("inside", "wanted")};
    #pragma nounroll
    for (int i = 0; i < ${v.width}; i++) {
        cells[i] = wanted[i] ? ${x.type.vector(1).load(plus("p", times("i", stride)))} : 0;
    }
    return inside ? ${v.vload("cells")} : others;
}
</%def>

<%def name="times(*factors)" buffered="True">${context["times"](*factors)}</%def>
