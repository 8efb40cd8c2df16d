<%namespace name="stream" file="/common/stream.mako"/>\
<%namespace name="panels" file="panels.mako"/>\
// Packs a float weight, turning ${p.lanes} rows of one quad into four vectors. Padding gets zeros.
${kernel.signature} {
    ${kernel.pointers}

    <%stream:each_vector args="count">\
        const int first = row * ${p.lanes}, batch = first / w_columns, n = first % w_columns;
% for lane in range(p.lanes):
        const ${latent.type.vector(4)} down${lane} = ${latent.read_from(latent.at(n=f"min(n + {lane}, N - 1)", depth=0), 4, "depth", "col", f"(n + {lane} < N ? length - col : 0)")};
% endfor
        global ${p.stored.stored} *quad = ${panels.column(p, "first", "")} + (long)col * ${p.panel};
% for j in range(4):
        {
            const ${latent.type.vector(p.lanes)} across = ${latent.type.vector(p.lanes).join(f"down{lane}.s{j}" for lane in range(p.lanes))};
            ${fusion.statements(p.lanes, "n", given={"y": "across"}, declares=["value"])}
            ${p.stored.vector(p.lanes).store("value", f"quad + {j * p.panel}")};
        }
% endfor
    </%stream:each_vector>
}
