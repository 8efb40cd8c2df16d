## The slow path of a reduction whose state overflowed or underflowed: see clkern/kernels/reduce/rescue.py.
<%page args="nest, stages"/>
<%namespace name="team" file="/reduce/teams/${context['nest'].team}.mako"/>

## Declares `unit` and `rescued` for a vector of outputs. `state` formats a reducer's name as its variable.
<%def name="if_needed(width, axis, lanes, state)">\
% if stages.rescue_test.roots:
    ${_reread(stages.rescue_read.roots[0].type.vector(width), axis, lanes, state)}\
% endif
</%def>

<%def name="_reread(v, axis, lanes, state)">\
    ${v} unit = 1;
    moments_${v.tag} rescued = moments_start_${v.tag}();
    <%team:unless_idle>\
        ${stages.testing(v.width, axis, lanes, state)}
        ${v.mask} wanted = convert_${v.mask}(is_lost) != 0;
% if lanes:
        wanted &= ${v.mask.lane_numbers} < (${v.mask})(${lanes});
% endif
        if (has_true_${v.mask.tag}(wanted)) {
            ${v} peak = least_peak;
            #pragma nounroll
            for (${nest.index} k = 0; k < rescue_size && has_true_${v.mask.tag}(wanted); k++) {
                ${stages.rescue_read.statements(v.width, axis, lanes, declares=["value"])}
                wanted &= fabs(value) < INFINITY;  // no scaling mends an infinity or a NaN
                peak = fmax(peak, fabs(value));
            }
            unit = wanted ? inverse_power_of_two_${v.tag}(peak) : unit;
            #pragma nounroll
            for (${nest.index} k = 0; k < rescue_size && has_true_${v.mask.tag}(wanted); k++) {
                ${stages.rescue_read.statements(v.width, axis, lanes, declares=["value"])}
                rescued = moments_merge_${v.tag}(rescued, moments_state_${v.tag}(1, value * unit, 0, 0, 0));
            }
            rescued.weight = wanted ? rescued.weight : ${v.constant(0)};
        }\
    </%team:unless_idle>\
</%def>
