## The sum, over the number of taps.
<%page args="v, tile"/>
<%inherit file="fold.mako"/>

<%def name="title()" buffered="True">The mean of each window</%def>

<%def name="step(r, cell)">\
    result${r} += ${cell};
</%def>

<%def name="finish()">\
    const ${v} y = results[r] / (${" * ".join(v.scalar.literal(axis.taps) for axis in tile.axes)});
</%def>
