"""The net that inference runs: the layers of the TEST phase, less whatever only training needs."""

from copy import deepcopy
from dataclasses import dataclass, replace

from ir_convert.errors import ModelError
from ir_convert.frontends import ReadOptions
from ir_convert.frontends.caffe.net import Layer, Net
from ir_convert.frontends.caffe.roles import Role, needs_weights, role
from ir_convert.frontends.caffe.wiring import Step, Value, Wiring
from ir_convert.names import UniqueNames
from ir_convert.schema import caffe

# How many of a loss's first bottoms the net predicts, where that is not one.
_PREDICTIONS = {"ContrastiveLoss": 2, "MultiBoxLoss": 3, "TripletLoss": 3}


@dataclass
class Plan:
    layers: list[Layer]
    """Every layer of the phase, needed or not."""
    wiring: Wiring
    steps: list[Step]
    """What to build, in order."""
    inputs: list[Value]
    outputs: list[Value]
    names: UniqueNames
    is_derived: bool
    """Whether the net was written for training."""
    overrides_training_mode: bool
    """Whether it was written for nothing else, so that inference must undo its TRAIN settings."""


def _meets(rule: caffe.NetStateRule, state: caffe.NetState) -> bool:
    return (
        (not rule.HasField("phase") or rule.phase == state.phase)
        and (not rule.HasField("min_level") or state.level >= rule.min_level)
        and (not rule.HasField("max_level") or state.level <= rule.max_level)
        and set(rule.stage) <= set(state.stage)
        and set(rule.not_stage).isdisjoint(state.stage)
    )


def _is_active(layer: Layer, state: caffe.NetState) -> bool:
    spec = layer.spec
    if spec.include and spec.exclude:
        raise ModelError(f"{layer.origin}: it has both include and exclude rules")
    if spec.include:
        return any(_meets(rule, state) for rule in spec.include)
    return not any(_meets(rule, state) for rule in spec.exclude)


def _is_for_training_alone(net: Net, options: ReadOptions) -> bool:
    """Whether the net reads training data or was saved in TRAIN, and says nothing about testing."""
    rules = (rule for layer in net.layers for rule in layer.spec.include)
    if any(rule.HasField("phase") and rule.phase == caffe.TEST for rule in rules):
        return False
    return any(
        (role(layer, options) is Role.DATA and layer.spec.type not in ("DummyData", "MemoryData"))
        or (net.is_foreign_binary and layer.is_in_training_mode)
        for layer in net.layers
    )


def _test_layers(net: Net, options: ReadOptions) -> list[Layer]:
    if net.is_foreign_binary and _is_for_training_alone(net, options):
        return net.layers  # Caffe saved only its TRAIN layers: any twins for testing are lost
    state = caffe.NetState(level=net.header.state.level, stage=net.header.state.stage)
    active = {layer for layer in net.layers if _is_active(layer, state)}
    read = {blob for layer in active for blob in layer.spec.bottom}
    made = {top for layer in active for top in layer.spec.top if top not in layer.spec.bottom}
    missing = read - made
    layers = []
    for layer in net.layers:
        if layer in active:
            layers.append(layer)
        elif role(layer, options) is Role.DATA and missing.intersection(layer.spec.top):
            # A net written only for training has no source of test data.
            spec = deepcopy(layer.spec)
            spec.top[:] = [top for top in spec.top if top in missing]
            layers.append(replace(layer, spec=spec))
            missing.difference_update(layer.spec.top)
    return layers


def _with_probabilities(layers: list[Layer], options: ReadOptions) -> list[Layer]:
    """Each SoftmaxWithLoss as a Softmax, unless the net already has one of the same scores."""
    losses = [x for x in layers if x.spec.type == "SoftmaxWithLoss" and x.spec.bottom]
    read = {blob for layer in layers for blob in layer.spec.bottom}
    splits = [x.spec for x in layers if x.spec.type == "Split" and x.spec.bottom]
    originals = {copy: split.bottom[0] for split in splits for copy in split.top}
    softmaxed = [blob for x in layers if x.spec.type == "Softmax" for blob in x.spec.bottom]
    done = {originals.get(blob, blob) for blob in softmaxed}
    names = UniqueNames(top for layer in layers for top in layer.spec.top)
    softmaxes = {}
    for loss in losses:
        scores = originals.get(loss.spec.bottom[0], loss.spec.bottom[0])
        asked = [top for top in loss.spec.top if top in (options.outputs or ())]
        is_last = role(loss, options) is Role.JUDGE and read.isdisjoint(loss.spec.top)
        if is_last and (asked or scores not in done):
            done.add(scores)
            top = asked[0] if asked else names.claim(f"{scores}/prob" if losses[1:] else "prob")
            spec = caffe.LayerParameter(type="Softmax", bottom=loss.spec.bottom[:1], top=[top])
            spec.softmax_param.CopyFrom(loss.spec.softmax_param)
            softmaxes[loss] = Layer(spec, replace(loss.origin, layer=top, type="Softmax"))
    return [softmaxes.get(layer, layer) for layer in layers]


def _is_constant(layer: Layer) -> bool:
    fillers = layer.spec.dummy_data_param.data_filler
    return layer.spec.type == "DummyData" and all(x.type == "constant" for x in fillers)


def plan_net(net: Net, options: ReadOptions) -> Plan:
    tested = _test_layers(net, options)
    layers = _with_probabilities(tested, options)
    wiring = Wiring(layers, options.outputs or ())
    roles = {step: role(step.layer, options) for step in wiring.steps}
    sources = [step for step in wiring.steps if roles[step] in (Role.INPUT, Role.DATA)]
    # Constant DummyData is a constant, unless nothing else feeds the net: then it stands for data.
    sources = [step for step in sources if not _is_constant(step.layer)] or sources[:1]
    inputs = [value for step in sources for value in step.tops]
    names = wiring.name_values(inputs)
    is_derived = any(role(layer, options) is Role.JUDGE for layer in tested) or any(
        roles[step] is Role.DATA for step in sources
    )
    asked, feeding = _asked_for(wiring, options), set(sources)
    outputs = asked or _results(wiring, roles, feeding)
    if is_derived or asked:
        steps = wiring.needed_by(outputs)
    else:
        steps = [step for step in wiring.steps if roles[step] is not Role.SINK]
    read = {*outputs, *(value for step in steps for value in step.bottoms)}
    inputs = [  # a deploy net keeps even an unread input, since its users will feed it
        value
        for value in inputs
        if value in read or (value.writer.layer.spec.input_param.shape and not is_derived)
    ]
    steps = [step for step in steps if step not in feeding]
    training_alone = _is_for_training_alone(net, options)
    return Plan(layers, wiring, steps, inputs, outputs, names, is_derived, training_alone)


def _asked_for(wiring: Wiring, options: ReadOptions) -> list[Value]:
    """The values that `outputs` names; none if one of them is no top, such as a weight."""
    values = {value.name: value for step in wiring.steps for value in step.tops}
    for name in options.outputs or ():
        if name in wiring.blobs and (last := wiring.blobs[name]).name != name:
            fault = f"the input {name!r} is rewritten in place: ask for its result as {last.name!r}"
            raise ModelError(fault)
        if name not in values:
            return []
    return [values[name] for name in options.outputs or ()]


def _results(wiring: Wiring, roles: dict[Step, Role], sources: set[Step]) -> list[Value]:
    """The computed blobs that nothing reads, or that are read only to be judged."""
    judging = wiring.downstream(step for step in wiring.steps if roles[step] is Role.JUDGE)
    computing = {step for step in wiring.steps if roles[step] is Role.COMPUTE} - judging
    learnt = wiring.downstream(step for step in computing if needs_weights(step.layer))
    originals: dict[Value, Value] = {}  # a Split's copies stand for its bottom
    used, predictions = set(), set()
    for step in wiring.steps:
        bottoms = [originals.get(value, value) for value in step.bottoms]
        if step.layer.spec.type == "Split" and bottoms:
            originals |= dict.fromkeys(step.tops, bottoms[0])
        elif step in computing:
            used.update(bottoms)
        elif roles[step] is Role.JUDGE:
            guesses = [value for value in bottoms if value.writer in learnt] or bottoms
            predictions.update(guesses[: _PREDICTIONS.get(step.layer.spec.type, 1)])
    predictions -= used
    last = set(wiring.blobs.values())
    values = [value for step in wiring.steps for value in step.tops if value in last]
    computed = [value for value in values if value.writer in computing]
    results = [value for value in computed if value in predictions or not value.readers]
    if any(roles[step] is Role.DATA for step in sources) or judging:  # drop what labels alone give
        results = [value for value in results if value.writer in learnt] or results
    # A net may leave nothing unread: then take what Silence swallows, or at last its inputs.
    silenced = [value for value in computed if computing.isdisjoint(value.readers)]
    return results or silenced or [value for value in values if value.writer in sources]
