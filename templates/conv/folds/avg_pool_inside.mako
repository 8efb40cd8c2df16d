## The sum, over the number of cells from counted_from_<axis> up to counted_to_<axis>. There is no dilation.
<%page args="v, tile"/>
<%inherit file="avg_pool.mako"/>

<%def name="title()" buffered="True">The mean of the counted cells of each window</%def>

<%def name="finish()">\
% for axis in tile.axes:
    const ${v.of(i32)} first_${axis.name} = ${self.corners(axis)};
    const ${v} cells_${axis.name} = convert_${v}(\
min(first_${axis.name} + ${axis.taps}, (${v.of(i32)})counted_to_${axis.name}) - \
max(first_${axis.name}, (${v.of(i32)})counted_from_${axis.name}));
% endfor
    const ${v} y = results[r] / (${" * ".join(f"cells_{axis.name}" for axis in tile.axes)});
</%def>
