## A patch is one cell of `dy`, and a point is a tap. Every method of cpu.mako has these defs.
<%page args="s, axes, points"/>
<%namespace name="window" file="/conv/window.mako"/>

<%def name="functions()"></%def>

## Declares the `image` of the patch `number`, its place patch_<axis> there, and its first cell out_<axis>.
<%def name="locate(number)">\
    const int number = ${number};
    ${window.digits("number", ["image", *(f"patch_{a.name}" for a in axes)], [f"patches_{a.name}" for a in axes])}\
    const int ${", ".join(f"out_{axis.name} = {times(f'patch_{axis.name}', s.side)}" for axis in axes)};
</%def>

## Sets inputs[point][to] at every point, from the patch whose first column of `cells` is `first`.
<%def name="take_inputs(first, to)">\
    for (int line = 0; line < ${points // axes[-1].taps}; line++) {
        for (int tap = 0; tap < ${axes[-1].taps}; tap++) {
            inputs[${times("line", axes[-1].taps)} + tap][${to}] = \
cells[line][${plus(first, times("tap", axes[-1].dilation))}];
        }
    }
</%def>

## The same for `gradients`.
<%def name="take_gradients(first, to)">\
    gradients[0][${to}] = cells[0][${first}];
</%def>

## Sets `taps`, from sums[point][at].
<%def name="finish(at)">\
    for (int tap = 0; tap < ${points}; tap++) taps[tap] = sums[tap][${at}];
</%def>
