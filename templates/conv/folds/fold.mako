## How the cells of a window become one value. A fold inherits these defs, and adds `title()` and
## `step(r, cell)`: statements that take one cell into the state of the tile's window number r.
<%page args="kernel, v, tile"/>

## Where a result starts, and what a cell of the padding counts as.
<%def name="identity()" buffered="True">${v.constant(0)}</%def>

<%def name="start()">\
    ${v} ${", ".join(f"result{r} = {self.identity()}" for r in range(tile.pixels))};
</%def>

## Statements that load what all the windows need for the tap at tap_<axis>.
<%def name="fetch(count)"></%def>

## Puts the states into arrays, for a loop over the tile.
<%def name="collect()">\
    ${array(v, "result")}\
</%def>

<%def name="array(type, name)">\
% if kernel.is_mesa_gpu:
    ${type} ${name}s[${tile.pixels}];
    ${", ".join(f"{name}s[{r}] = {name}{r}" for r in range(tile.pixels))};
% else:
    const ${type} ${name}s[] = {${", ".join(f"{name}{r}" for r in range(tile.pixels))}};
% endif
</%def>

## Declares `y` for the window whose number is in the C variable `r`.
<%def name="finish()">\
    const ${v} y = results[r];
</%def>

## The first cell of that window along `axis`, for each lane.
<%def name="corners(axis)" filter="trim" buffered="True">
% if axis.name == tile.along:
lanes_w
% else:
(${v.of(i32)})(${plus(f"in_{axis.name}", times("r", tile.shift(axis, 1)))})
% endif
</%def>
