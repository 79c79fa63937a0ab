"""Assemble the block tree from scopes and motifs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from haoline_analysis.blocks.attention import Attention
from haoline_analysis.blocks.drafts import MODULE, Draft, Drafts
from haoline_analysis.blocks.motifs import Motifs
from haoline_analysis.blocks.repeats import fold
from haoline_analysis.blocks.tree import PLUMBING, STACK, Block, Item, Tree
from haoline_analysis.blocks.walker import Walker
from haoline_analysis.costs import products
from haoline_analysis.costs.weights import Ownership
from haoline_analysis.graph import ABSENT, PRODUCTS, Kind, shared_scope
from haoline_analysis.structure.flow import Origin

_COMPUTE = PRODUCTS | {Kind.NORM, Kind.SOFTMAX, Kind.ACTIVATION, Kind.POOL, Kind.OPAQUE}

Scope = Sequence[str]


def build_tree(walker: Walker, motifs: Motifs, ownership: Ownership) -> Tree:
    return _TreeBuilder(walker, motifs, ownership).tree()


def _is_plumbing(walker: Walker, index: int, ownership: Ownership) -> bool:
    """Constants, shape arithmetic, and nodes that hand their input on unchanged."""
    node = walker.nodes[index]
    if ownership.parameters[index] > 0 or node.kind is Kind.OPAQUE or node.kind is Kind.CONTROL:
        return False
    if node.kind is Kind.CAST and walker.inputs[index]:
        return walker.types[walker.inputs[index][0]].dtype == products.result(node, walker.types).dtype
    return node.kind is Kind.VIEW or walker.flow.node_origin[index] is not Origin.DATA or index in walker.rescaling


def _shared(first: Scope, second: Scope) -> Scope:
    return first if first is second else shared_scope([first, second])


def _join(path: str, name: str) -> str:
    """TorchScript repeats a container's name in its members: layer1, then layer1.0."""
    last = path.rpartition(".")[2]
    for own in (path, ".".join(path.split(".")[-2:]), last):
        if own and name.startswith(f"{own}.") and name[len(own) + 1 :].isdecimal():
            return path + name[len(own) :]
    return f"{path}.{name}" if path else name


class _TreeBuilder:
    def __init__(self, walker: Walker, motifs: Motifs, ownership: Ownership) -> None:
        self.walker = walker
        self.motifs = motifs
        self.ownership = ownership
        self.nodes = walker.nodes
        self.hidden = [_is_plumbing(walker, index, ownership) for index in range(len(self.nodes))]
        self.labels = [self._label(index) for index in range(len(self.nodes))]
        self.before, self.after = self._neighbours()
        self.drafts = Drafts(self._scopes())
        self.attentions: dict[Draft, list[Attention]] = {}
        self.home: dict[int, Block] = {}
        self.paths: Counter[str] = Counter()

    def _label(self, index: int) -> str:
        node = self.nodes[index]
        if node.label:
            # The tree already shows the scope.
            return re.sub(f"/?{re.escape('/'.join(node.scope))}/", "", node.label) if node.scope else node.label
        name = node.name.partition(";")[0]
        if node.scope and node.name.count("/") >= len(node.scope) and " " not in node.name:
            name = name.rpartition("/")[2]
        return name or f"{node.op} #{index}"

    def _neighbours(self) -> tuple[list[int], list[int]]:
        """For each node, the nearest visible node before it and after it."""
        flow = self.walker.flow
        count = len(self.nodes)
        before = [ABSENT] * count
        after = [ABSENT] * count
        sources = [flow.producer[tensor] for tensor in flow.read.tolist()]
        edges = [edge for edge in zip(sources, flow.reader.tolist(), strict=True) if edge[0] != ABSENT]
        for source, reader in edges:
            if (near := before[source] if self.hidden[source] else source) > before[reader]:
                before[reader] = near
        for source, reader in reversed(edges):
            near = after[reader] if self.hidden[reader] else reader
            if near != ABSENT and not ABSENT < after[source] <= near:
                after[source] = near
        return before, after

    def _scopes(self) -> Iterator[tuple[int, Scope]]:
        """A node that an optimizer added has no scope; it takes what its neighbours share."""
        visible = [index for index, hidden in enumerate(self.hidden) if not hidden]
        previous: dict[int, Scope] = {ABSENT: ()}
        following: dict[int, Scope] = {ABSENT: ()}
        for index in reversed(visible):
            following[index] = self.nodes[index].scope or following.get(self.after[index], ())
        for index in visible:
            scope = self.nodes[index].scope
            if self.nodes[index].kind is Kind.QUANTIZE and (served := self.walker.following(index)):
                # Quantizers name it after the tensor, but it is there for the sake of what reads it.
                scope = shared_scope([self.nodes[reader].scope for reader in served]) or scope
            previous[index] = scope or previous.get(self.before[index], ())
            yield index, scope or _shared(previous[index], following[index])

    def tree(self) -> Tree:
        motifs = self.motifs
        in_layers = {index for layer in motifs.layers for index in layer.nodes}
        for motif in (
            motifs.mask,
            *motifs.spelled,
            *motifs.conv_units,
            *(attention.block for attention in motifs.attentions),
            *motifs.feed_forwards,
            *(residual for residual in motifs.residuals if residual.last not in in_layers),
            *motifs.layers,
        ):
            self.drafts.group(motif.kind, sorted(motif.nodes))
        self._classify()
        top = self.drafts.root
        path = ""
        # A wrapper around the whole model says nothing.
        while len(top.children) == 1 and isinstance(only := next(iter(top.children)), Draft) and only.named:
            if not any(isinstance(child, Draft) for child in only.children):
                break
            top = only
            path = _join(path, only.name)
        root = Block("", "", "model", attention=self._attention(top))
        self._fill(root, top, path)
        self._tuck(root)
        return Tree(root, self.labels)

    def _classify(self) -> None:
        """Name a module's kind from what it holds."""
        feeds: dict[Draft, list[int]] = {}
        for attention in self.motifs.attentions:
            for draft in self.drafts.ancestors(attention.scores):
                self.attentions.setdefault(draft, []).append(attention)
        for motif in self.motifs.feed_forwards:
            members = [index for index in motif.nodes if self.nodes[index].kind in PRODUCTS]
            for draft in set(self.drafts.ancestors(min(members))) & set(self.drafts.ancestors(max(members))):
                feeds.setdefault(draft, []).append(len(members))
        for draft in {*self.attentions, *feeds}:
            attends = len(self.attentions.get(draft, ()))
            fed = feeds.get(draft, [])
            if draft.kind not in (MODULE, "residual") or attends > 2 or len(fed) > 1:
                continue
            count = sum(self.nodes[index].kind in PRODUCTS for index in draft.nodes())
            if attends and fed and count <= 6 * attends + fed[0]:
                draft.kind = "transformer layer"
            elif attends == 1 and not fed and count <= 6 and draft.named:
                draft.kind = "attention"
            elif fed == [count] and draft.named:
                draft.kind = "feed-forward"

    def _attention(self, draft: Draft) -> Attention | None:
        found = self.attentions.get(draft, [])
        return found[0] if len({str(attention) for attention in found}) == 1 else None

    def _fill(self, block: Block, draft: Draft, path: str) -> None:
        members = sorted(draft.children, key=lambda child: min(child.nodes()) if isinstance(child, Draft) else child)
        unnamed = [member for member in members if isinstance(member, Draft) and not member.named]
        totals = Counter(member.kind for member in unnamed)
        seen = Counter[str]()
        for member in unnamed:
            member.name = member.kind if totals[member.kind] == 1 else f"{member.kind} {seen[member.kind]}"
            seen[member.kind] += 1
        items = [self._item(member, path) if isinstance(member, Draft) else member for member in members]
        block.children = fold(items, f"{path}." if path else "", self._signature)
        only = block.children[0] if len(block.children) == 1 else None
        if isinstance(only, Block) and only.kind == STACK and block.name:
            if not (block.name.endswith(only.name) or only.name[0].isdecimal()):
                block.name = _join(block.name, only.name)
            block.kind = STACK
            block.repeats = only.repeats
            block.children = only.children
        self.home.update((item, block) for item in items if isinstance(item, int))

    def _item(self, draft: Draft, path: str) -> Item:
        name = draft.name
        path = _join(path, draft.name)
        kind = draft.kind
        while len(draft.children) == 1:
            only = next(iter(draft.children))
            if isinstance(only, int):
                self.labels[only] = name  # a module of one node is shown as that node
                return only
            if only.named:
                name = _join(name, only.name)
                path = _join(path, only.name)
            draft = only
            kind = kind if only.kind == MODULE else only.kind
        self.paths[path] += 1
        unique = path if self.paths[path] == 1 else f"{path} ({self.paths[path]})"
        block = Block(name, unique, kind, attention=self._attention(draft))
        self._fill(block, draft, unique)
        return block

    def _signature(self, block: Block) -> Hashable:
        """Compute ops and weight shapes only: first and last layers often differ in plumbing and quantizing."""
        weights = self.walker.flow.graph.weights
        found = Counter[Hashable]()
        pending: list[Item] = [block]
        while pending:
            item = pending.pop()
            if isinstance(item, Block):
                pending += item.children
            elif self.nodes[item].kind in _COMPUTE:
                stored = [weights[tensor] for tensor in self.ownership.used_by.get(item, ())]
                found[self.nodes[item].kind, *(weight.shape for weight in stored if weight.parameters)] += 1
        return frozenset(found.items()) or block.path

    def _tuck(self, root: Block) -> None:
        """Put each plumbing node beside the neighbour whose scope is most like its own."""
        tucked: dict[Block, list[Item]] = {}
        for index in (index for index, hidden in enumerate(self.hidden) if hidden):
            near = [other for other in (self.after[index], self.before[index]) if other != ABSENT]
            scope = self.nodes[index].scope
            anchor = max(near, key=lambda other: len(_shared(scope, self.nodes[other].scope)), default=ABSENT)
            tucked.setdefault(self.home.get(anchor, root), []).append(index)
        for block, nodes in tucked.items():
            block.children.append(Block(PLUMBING, f"{block.path}.{PLUMBING}".lstrip("."), PLUMBING, nodes))
