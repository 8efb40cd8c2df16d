## How the cells of a window become one value. Every fold has these defs:
##
##     identity()           where a result starts, and what a cell of the padding counts as
##     fetch(count)         statements that load what the tap numbered `tap` needs
##     step(result, cell)   a statement that takes one cell in
##     finish(result, r)    the value of output r of the tile

<%def name="title()" buffered="True">A filter of its own for each channel</%def>
<%def name="identity()" buffered="True">${v.constant(0)}</%def>

<%def name="fetch(count)">\
    const ${v} weight = ${v.convert(w.read(v.width, along, count), w.type)};
</%def>

<%def name="step(result, cell)" buffered="True">${result} += weight * ${cell};</%def>
<%def name="finish(result, r)" buffered="True">${result}</%def>
