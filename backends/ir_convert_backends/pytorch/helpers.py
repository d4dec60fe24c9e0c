"""Functions that generated PyTorch source embeds, for ops that PyTorch lacks."""

import torch


def yolo_head(
    x: torch.Tensor, anchors: int, scale_xy: float = 1.0, squash: bool = True
) -> torch.Tensor:
    """Channels are (anchor, [x, y, w, h, objectness, classes...]). w and h stay raw."""
    slots = torch.unflatten(x, 1, (anchors, -1))
    offsets, sizes, scores = slots[:, :, :2], slots[:, :, 2:4], slots[:, :, 4:]
    if squash:
        offsets, scores = offsets.sigmoid(), scores.sigmoid()
    offsets = offsets * scale_xy - (scale_xy - 1) / 2
    return torch.cat([offsets, sizes, scores], dim=2).flatten(1, 2)


def take(x: torch.Tensor, indices: torch.Tensor, dim: int) -> torch.Tensor:
    """The entries of one dimension that `indices` name, in the shape of `indices`."""
    picked = x.index_select(dim, indices.flatten().long())
    return picked.reshape((*x.shape[:dim], *indices.shape, *x.shape[dim + 1 :]))


def top_indices(x: torch.Tensor, count: int, dim: int) -> torch.Tensor:
    """Like topk, except that ties always go to the lowest index."""
    return x.argsort(dim=dim, descending=True, stable=True).narrow(dim, 0, count).float()


def box_overlaps(box: torch.Tensor, others: torch.Tensor, power: float) -> torch.Tensor:
    """The IoU of one box with others, less the distance penalty if it has a power."""
    sides = box[2:].minimum(others[:, 2:]) - box[:2].maximum(others[:, :2])
    shared = sides.clamp(min=0).prod(1)
    areas = (box[2:] - box[:2]).prod() + (others[:, 2:] - others[:, :2]).prod(1)
    overlaps = (shared / (areas - shared)).nan_to_num()
    if power:
        hull = box[2:].maximum(others[:, 2:]) - box[:2].minimum(others[:, :2])
        apart = (box[:2] + box[2:] - others[:, :2] - others[:, 2:]) / 2
        overlaps -= (apart.square().sum(1) / hull.square().sum(1)).nan_to_num() ** power
    return overlaps


def suppress(
    boxes: torch.Tensor,
    scores: torch.Tensor,
    overlap: float,
    threshold: float,
    distance_power: float = 0.0,
    eta: float = 1.0,
) -> torch.Tensor:
    """Greedy non-maximum suppression for each image and class: 1 for a box kept."""
    boxes, kept, passing = boxes.detach(), torch.zeros_like(scores), scores > threshold
    for image, label in passing.any(2).nonzero().tolist():
        order = scores[image, label].argsort(descending=True, stable=True)
        waiting = order[passing[image, label, order]]
        worst, limit = boxes.new_full(waiting.shape, -torch.inf), overlap
        while len(waiting):
            best, waiting = waiting[0], waiting[1:]
            kept[image, label, best] = 1
            if eta < 1 and limit > 0.5:
                limit *= eta
            pair = boxes[image, best], boxes[image, waiting]
            worst = worst[1:].maximum(box_overlaps(*pair, distance_power))
            waiting, worst = waiting[worst <= limit], worst[worst <= limit]
    return kept


def roi_bins(start: int, end: int, bins: int) -> list[slice]:
    """The cells of each bin along one axis, with Fast R-CNN's float32 rounding."""
    edges = torch.arange(bins + 1) * (torch.tensor(max(end - start + 1, 1)) / bins)
    low = (edges[:-1].floor().long() + start).clamp(min=0).tolist()
    high = (edges[1:].ceil().long() + start).clamp(min=0).tolist()
    return [slice(*edges) for edges in zip(low, high, strict=True)]


def roi_pool(
    x: torch.Tensor, rois: torch.Tensor, size: tuple[int, int], scale: float = 1.0
) -> torch.Tensor:
    """Fast R-CNN's max pooling of regions, given as rows of (image, x1, y1, x2, y2)."""
    corners = (rois[:, 1:] * scale).double()
    corners = (corners + 0.5 * corners.sign()).long()
    y = x.new_zeros(len(rois), x.shape[1], *size)
    for index, (x1, y1, x2, y2) in enumerate(corners.tolist()):
        image, columns = x[int(rois[index, 0])], roi_bins(x1, x2, size[1])
        for i, row in enumerate(roi_bins(y1, y2, size[0])):
            for j, column in enumerate(columns):
                if image[:, row, column].numel():
                    y[index, :, i, j] = image[:, row, column].amax((1, 2))
    return y
