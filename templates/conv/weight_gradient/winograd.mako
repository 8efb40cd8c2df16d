## Winograd's F(3 x 3, 4 x 4): the transpose of the forward method, at the same points. A patch is 4 x 4 cells of `dy`.
<%page args="s, v, axes, x, dy"/>
<%inherit file="direct.mako"/>
<%namespace name="window" file="/conv/window.mako"/>
<%namespace name="transforms" file="/conv/winograd/side4.mako"/>

<%def name="functions()">${transforms.gradient_functions(v)}</%def>

<%def name="take_inputs(first, to)">\
    ${v} halfway[6][6];
    #pragma unroll
    for (int line = 0; line < 6; line++) transform_inputs(&cells[line][${first}], &halfway[0][line], 6);
    #pragma unroll
    for (int j = 0; j < 6; j++) transform_inputs(halfway[j], &inputs[j][${to}], ${_step("inputs")});
</%def>

<%def name="take_gradients(first, to)">\
    ${v} halfway[6][4];
    #pragma unroll
    for (int line = 0; line < 4; line++) transform_gradients(&cells[line][${first}], &halfway[0][line], 4);
    #pragma unroll
    for (int j = 0; j < 6; j++) transform_gradients(halfway[j], &gradients[j][${to}], ${_step("gradients")});
</%def>

<%def name="finish(at)">\
    ${v} halfway[3][6];
    #pragma unroll
    for (int j = 0; j < 6; j++) interpolate_taps(&sums[j][${at}], ${_step("sums")}, &halfway[0][j], 6);
    #pragma unroll
    for (int line = 0; line < 3; line++) interpolate_taps(halfway[line], 1, taps + 3 * line, 1);
    const ${v} poison = ${" + ".join(f"taps[{tap}]" for tap in range(9))};
    if (has_true_${v.mask.tag}(!(fabs(poison) < INFINITY))) {
        // The transforms spread an infinity or a NaN to taps that it does not belong to.
        #pragma nounroll
        for (int tap = 0; tap < 9; tap++) {
            ${_direct_sum()}\
        }
    }
</%def>

## From one line of points to the next, in vectors.
<%def name="_step(array)" buffered="True">${array}[6] - ${array}[0]</%def>

<%def name="_direct_sum()">\
    taps[tap] = 0;
    for (int patch = first_patch; patch < last_patch; patch++) {
        ${parent.locate("patch")}\
        ${v} sum = 0;
        #pragma nounroll
        for (int cell = 0; cell < 16; cell++) {
            const int h = out_h + cell / 4, w = out_w + cell % 4;
            if (h >= outputs_h || w >= outputs_w) continue;
            const int in_h = h + tap / 3 - before_h, in_w = w + tap % 3 - before_w;
            const bool is_inside = ${" && ".join(window.is_inside(axis, f"in_{axis.name}") for axis in axes)};
            const ${v} value = is_inside ? ${x.read(v.width, "channel", "lanes", h="in_h", w="in_w")} : 0;
            sum += value * ${dy.read(1, "channel", channel="output")};
        }
        taps[tap] += sum;
    }
</%def>
