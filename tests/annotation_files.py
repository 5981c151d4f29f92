"""Two 60x40 images, and their labels in each tool's format. Image a has a shadow and a car, and b has neither."""

import base64
import json

import numpy as np
from helpers import save_image
from pycocotools import mask as coco_mask

from silt_jax import images
from silt_jax.errors import ErrorCollector
from silt_jax.labels.items import attach_encoding, pair_directories, read_label
from silt_jax.labels.label import MaskOptions


def build_box(top, bottom, left, right):
    mask = np.zeros((40, 60), bool)
    mask[top:bottom, left:right] = True
    return mask


SHADOW, CAR, EMPTY = build_box(10, 20, 6, 30), build_box(24, 32, 36, 48), build_box(0, 0, 0, 0)
SHADOW_CORNERS = np.array([[6, 10], [30, 10], [30, 20], [6, 20]])
CAR_CORNERS = np.array([[36, 24], [48, 24], [48, 32], [36, 32]])
SHADOW_COLOR, CAR_COLOR = np.uint8([250, 50, 83]), np.uint8([9, 9, 200])
# SHADOW as Label Studio's own encoder writes it.
BRUSH = list(
    bytes.fromhex(
        "00002580391bff097700cbfffa3c032fffe8f00cbfffa3c032fffe8f00cbfffa3c032fffe8f00cbfffa3c032ff"
        "fe8f00cbfffa3c032ffff1337000"
    )
)


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def edit_json(path, edit_fn):
    edit_fn(content := json.loads(path.read_text()))
    return write_json(path, content)


def write_images(root):
    for name in "ab":
        save_image(root / f"images/{name}.png", np.dstack([np.where(SHADOW, 80, 160).astype(np.uint8)] * 3))
    return root / "images"


def read_items(image_source, source, shadow_class=""):
    errors = ErrorCollector()
    items = attach_encoding(pair_directories(image_source, source, errors), MaskOptions(shadow_class), errors)
    errors.raise_errors()
    return items


def read_masks(image_source, source, shadow_class=""):
    return [read_label(item, (40, 60)) > 0 for item in read_items(image_source, source, shadow_class)]


def encode_rle(mask):
    return {"size": list(mask.shape), "counts": coco_mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()}


def write_coco(root, shadow=None):
    segmentations = [shadow or [SHADOW_CORNERS.ravel().tolist()], [CAR_CORNERS.ravel().tolist()]]
    content = {
        "info": {"year": 2020},
        "images": [
            {"id": 7 + index, "file_name": f"JPEGImages/{name}.png", "height": 40, "width": 60}
            for index, name in enumerate("ab")
        ],
        "categories": [{"id": 3, "name": "Shadow"}, {"id": 5, "name": "car"}],
        "annotations": [
            {"id": 20 + index, "image_id": 7, "category_id": 3 + 2 * index, "segmentation": each, "custom": index}
            for index, each in enumerate(segmentations)
        ],
    }
    return write_json(root / "instances.json", content)


def write_coco_counts(root):
    boundaries = np.flatnonzero(np.diff(SHADOW.T.ravel(), prepend=False, append=True))
    return write_coco(root, {"size": [40, 60], "counts": np.diff(boundaries, prepend=0).tolist()})


def write_coco_compressed(root):
    return write_coco(root, encode_rle(SHADOW))


def build_rectangle(label, top, bottom, left, right):
    return {"label": label, "shape_type": "rectangle", "points": [[right - 1, bottom - 1], [left, top]]}


def write_labelme(root, *shapes):
    car = {"label": "car", "shape_type": "polygon", "points": [[36, 24], [47, 24], [47, 31], [36, 31]], "group_id": 4}
    for name, entries in {"a": [*(shapes or [build_rectangle("shadow", 10, 20, 6, 30)]), car], "b": []}.items():
        content = {"shapes": entries, "imagePath": f"{name}.png", "imageHeight": 40, "imageWidth": 60}
        write_json(root / f"images/{name}.json", content)
    return root / "images"


def write_labelme_mask(root):
    patch = base64.b64encode(images.encode_image(np.ones((10, 24), np.uint8))).decode()
    return write_labelme(root, {"label": "shadow", "shape_type": "mask", "points": [[6, 10], [29, 19]], "mask": patch})


def format_yolo_line(class_id, corners):
    return " ".join(map(str, [class_id, *(corners / [60, 40]).ravel()]))


def write_yolo(root):
    (root / "labels/train").mkdir(parents=True)
    (root / "data.yaml").write_text("names:\n  0: SHADOW\n  1: car\n")
    lines = [format_yolo_line(0, SHADOW_CORNERS), format_yolo_line(1, CAR_CORNERS)]
    (root / "labels/train/a.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    return root / "labels/train"


def write_cvat(root):
    save_image(root / "cvat/SegmentationClass/a.png", SHADOW[..., None] * SHADOW_COLOR + CAR[..., None] * CAR_COLOR)
    save_image(root / "cvat/SegmentationClass/b.png", np.zeros((40, 60, 3), np.uint8))
    save_image(root / "cvat/SegmentationObject/a.png", CAR)
    (root / "cvat/labelmap.txt").write_text("background:0,0,0::\nshadow:250,50,83::\ncar:9,9,200::\n")
    return root / "cvat"


def build_result(result_type, labels=None, *, region_id=None, **value):
    value |= {} if labels is None else {result_type: labels}
    size = {"original_width": 60, "original_height": 40}
    return {"id": region_id or str(labels), "type": result_type, "from_name": "my-tag", "value": value, **size}


def to_percent(corners):
    return (corners / [0.6, 0.4]).tolist()


def write_label_studio(root, *results):
    results = results or [
        build_result("brushlabels", ["Shadow"], rle=BRUSH),
        build_result("polygonlabels", ["car"], points=to_percent(CAR_CORNERS)),
    ]
    annotations = [{"id": 1, "result": []}, {"id": 2, "result": results}]
    tasks = [
        {"id": 11, "data": {"image": "/data/upload/1/57c82ae6-a.png"}, "annotations": annotations},
        {"id": 12, "data": {"image": "/data/local-files/?d=images/b.png"}, "annotations": [{"id": 3, "result": []}]},
    ]
    return write_json(root / "studio/project-1.json", tasks)


def write_label_studio_pngs(root):
    """The PNG export has only the brushes, so the car is in the JSON file alone."""
    for index, mask in enumerate([SHADOW & build_box(0, 15, 0, 60), SHADOW & build_box(15, 40, 0, 60)]):
        save_image(
            root / f"studio/task-11-annotation-2-by-me@example.org-my-tag-Shadow-{index}.png", images.encode_mask(mask)
        )
    return write_label_studio(root).parent
