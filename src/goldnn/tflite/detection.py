"""The options of the custom operator that picks boxes, which reading and writing share."""

DETECTION = "TFLite_Detection_PostProcess"
SCALE_OPTIONS = ("y_scale", "x_scale", "h_scale", "w_scale")
SETTINGS = {
    "classes": ("num_classes", int),
    "max_boxes": ("max_detections", int),
    "classes_per_box": ("max_classes_per_detection", int),
    "score_threshold": ("nms_score_threshold", float),
    "iou_threshold": ("nms_iou_threshold", float),
}
"""For each attribute of a `detect` node, the option that holds it and its type."""
