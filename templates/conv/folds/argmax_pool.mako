## Also declares `place`: where the first of the largest cells, or the last NaN, lies in its image's plane.
## The taps must come in C order, and the padded plane must have fewer than 2^31 cells.
<%page args="v, tile"/>
<%inherit file="max_pool.mako"/>

<%def name="title()" buffered="True">The largest cell of each window and its place</%def>

## A winner is held as its distance from the window's corner. It stays -1 while every cell is minus infinity.
<%def name="start()">\
    ${parent.start()}\
    ${v.mask} wins, ${", ".join(f"winner{r} = -1" for r in range(tile.pixels))};
</%def>

<%def name="fetch(count)">\
    const ${v.mask} distance = ${_flat(tile.axes, lambda axis: times(f"tap_{axis.name}", axis.dilation))};
</%def>

<%def name="step(r, cell)">\
    wins = (${cell} > result${r}) | (${cell} != ${cell});
    result${r} = wins ? ${cell} : result${r};
    winner${r} = wins ? distance : winner${r};
</%def>

<%def name="collect()">\
    ${parent.collect()}\
    ${self.array(v.mask, "winner")}\
</%def>

<%def name="finish()">\
    ${parent.finish()}\
% for axis in tile.axes:
    const ${v.of(i32)} first_${axis.name} = ${self.corners(axis)};
% endfor
    const ${v.of(i32)} winner = ${v.of(i32).convert("winners[r]", v.mask.scalar)};
    const ${v.of(i32)} place = winner < 0
        ? ${_flat(tile.axes, _past_padding)}
        : ${_flat(tile.axes, lambda axis: f"first_{axis.name}")} + winner;
</%def>

## The first cell of the window that is not in the padding before it.
<%def name="_past_padding(axis)" filter="trim" buffered="True">
% if axis.dilation == 1:
max(first_${axis.name}, ${v.of(i32).constant(0)})
% else:
max(first_${axis.name}, (first_${axis.name} % ${axis.dilation} + ${axis.dilation}) % ${axis.dilation})
% endif
</%def>

<%def name="_flat(axes, coordinate)" filter="trim" buffered="True">
${plus(times(_flat(axes[:-1], coordinate), f"size_{axes[-1].name}"), coordinate(axes[-1])) if axes else 0}
</%def>
