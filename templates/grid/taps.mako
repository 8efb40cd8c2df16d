## The taps of a vector of points, from the parameters that clkern/kernels/grid/sampling.py lists.
<%page args="sampler, v"/>

## The taps of so many vectors, each in a `slot`. A tap outside the image has the offset of one inside.
<%def name="declare(slots=1)">\
    ${sampler.offsets.c} offsets[${slots}][${sampler.taps}][${v.width}];
    ${v} weights[${slots}][${sampler.taps}];
    ${v.mask} is_inside[${slots}][${sampler.taps}];
    int slot = 0;\
</%def>

## Fills a slot. Along each axis it also declares the taps' `weights_` and their `slopes_` for the grid's coordinate.
<%def name="find(count)">\
    const long point = col;
% if sampler.is_interleaved and v.width > 1 and not count:
    const ${v.of(sampler.grid.type)} front = ${v.of(sampler.grid.type).load(sampler.grid.at(channel=0))};
    const ${v.of(sampler.grid.type)} back = ${v.of(sampler.grid.type).load(sampler.grid.at(channel=v.width))};
% endif
% for axis in sampler.axes:
    ${v.of(sampler.offsets)} offsets_${axis}[${sampler.side}];
    ${v} weights_${axis}[${sampler.side}], slopes_${axis}[${sampler.side}];
    ${v.mask} is_inside_${axis}[${sampler.side}];
    {
    % if sampler.is_interleaved and v.width > 1 and not count:
        ${along(axis, "({0})(front.{1}, back.{1})".format(v.of(sampler.grid.type), "even" if loop.last else "odd"))}\
    % else:
        ${along(axis, sampler.grid.read(v.width, "point", count, channel=loop.reverse_index))}\
    % endif
    }
% endfor
    <%self:each_tap>\
        const ${v.of(sampler.offsets)} offset = ${" + ".join(of("offsets", axis) for axis in sampler.axes)};
        ${v.of(sampler.offsets).vstore("offset", "offsets[slot][tap]")};
        weights[slot][tap] = ${" * ".join(of("weights", axis) for axis in sampler.axes)};
        is_inside[slot][tap] = ${" & ".join(of("is_inside", axis) for axis in sampler.axes)};
    </%self:each_tap>
</%def>

<%def name="each_tap()">\
    #pragma unroll
    for (int tap = 0; tap < ${sampler.taps}; tap++) {
        ${caller.body()}\
    }\
</%def>

## The entry for `tap` in an array along one axis.
<%def name="of(array, axis)" buffered="True">\
${array}_${axis}[${modulo(over("tap", sampler.side ** sampler.axes[::-1].index(axis)), sampler.side)}]\
</%def>

## Declares `cell`: what `plane`, a pointer to one channel of `x`, has at `tap`. AVX2's own gather is slower.
<%def name="read_cell(x)">\
    const ${v.of(x.type)} stored = \
${v.of(x.type).join(x.type.vector(1).load(f"plane + offsets[slot][tap][{lane}]") for lane in range(v.width))};
    const ${v} cell = is_inside[slot][tap] ? ${v.convert("stored", x.type)} : 0;\
</%def>

<%def name="along(axis, given)">\
    const ${v.scalar.c} last = size_${axis} - 1;
    const ${v.scalar.c} half_size = ${"last" if sampler.align_corners else f"size_{axis}"} * ${v.scalar.literal(0.5)};
    ${v} at = ${v.convert(given, sampler.grid.type)} + 1, slope = half_size;
    at = ${"at * half_size" if sampler.align_corners else f"fma(at, slope, {v.constant(-0.5)})"};
% if sampler.mode != "cubic":
    ${pad("at", "slope")}\
% endif
    const ${v} below = ${"rint" if sampler.mode == "nearest" else "floor"}(at), fraction = at - below;
    #pragma unroll
    for (int tap = 0; tap < ${sampler.side}; tap++) {
% if sampler.mode == "cubic":
        ${v} cell = below + (tap - 1), unused = 0;
        ${pad("cell", "unused")}\
        const ${v} distance = tap < 2 ? fraction + (1 - tap) : (tap - 1) - fraction;
        weights_${axis}[tap] = cubic_weight_${v.tag}(distance, ${v.scalar.literal(-0.75)});
        slopes_${axis}[tap] = cubic_slope_${v.tag}(distance, ${v.scalar.literal(-0.75)}) * (tap < 2 ? slope : -slope);
% elif sampler.mode == "linear":
        const ${v} cell = below + tap;
        weights_${axis}[tap] = tap ? fraction : 1 - fraction;
        slopes_${axis}[tap] = tap ? slope : -slope;
% else:
        const ${v} cell = below;
        weights_${axis}[tap] = 1;
        slopes_${axis}[tap] = 0;
% endif
        is_inside_${axis}[tap] = (cell >= 0) & (cell <= last);
        const ${v.of(i32)} whole = convert_${v.of(i32)}(is_inside_${axis}[tap] ? cell : 0);
        // `last` may have been rounded up.
        offsets_${axis}[tap] = ${v.of(sampler.offsets).convert(f"min(whole, size_{axis} - 1)", i32)} * stride_${axis};
    }
</%def>

## Brings the coordinate `at` into the image, and changes its `slope` to match. NaN goes to the first cell.
<%def name="pad(at, slope)">\
% if sampler.padding == "reflection":
    const ${v.scalar.c} edge = ${v.scalar.literal(0 if sampler.align_corners else -0.5)}, period = 4 * half_size;
    const ${v} away = fabs(${at} - edge), rest = away - trunc(away / period) * period;
    ${slope} = (${at} < edge) ^ (rest > period - rest) ? -${slope} : ${slope};
    ${at} = (rest > period - rest ? period - rest : rest) + edge;
% endif
% if sampler.padding != "zeros":
    ${slope} = (${at} > 0) & (${at} < last) ? ${slope} : 0;
    ${at} = ${at} > 0 ? (${at} < last ? ${at} : last) : 0;
% endif
</%def>
