"""Formats that are recognised only to be named, each with a way to convert it."""

from multibox.data.reading.inventory import Format
from multibox.data.reading.text import FIRST_LINE, NUMBER, PICTURE_SUFFIX, json_key

_AS_CSV = "Write them as a CSV file with the header"
_CORNERS, _SIZES = "filename,class,xmin,ymin,xmax,ymax", "filename,class,xmin,ymin,width,height"


def _row(suffix: str, pattern: str) -> dict[str, str]:
    return {suffix: f"(?m){FIRST_LINE}(?:{pattern})"}


UNSUPPORTED = {
    "dota": Format(
        "DOTA",
        _row(".txt", rf"imagesource:|gsd:|(?:{NUMBER}[ \t,]++){{8}}(?!nan\b)[^\W\d]"),
        advice="Convert them to YOLO OBB polygons, which Roboflow exports as YOLOv8 Oriented "
        "Bounding Boxes.",
    ),
    "visdrone": Format(
        "VisDrone",
        _row(".txt", r"(?:-?\d++, ?){4}[01], ?\d++, ?\d, ?\d,? *+$"),
        advice=f"{_AS_CSV} {_SIZES}, from each row's sixth value and its first four.",
    ),
    "mot": Format(
        "MOT",
        _row(".txt", rf"\d++, ?-?\d++(?:, ?{NUMBER}){{4,8}},? *+$"),
        advice="Import them into CVAT as MOT 1.1, and export as COCO 1.0.",
    ),
    "wider-face": Format(
        "WIDER FACE",
        {".txt": rf"\A\s*+.*?{PICTURE_SUFFIX}\s++(?:\d++ *+\n\s*+)?(?:{NUMBER} ){{3}}\d"},
        advice="Import them into CVAT as WiderFace 1.0, and export as COCO 1.0.",
    ),
    "keras-yolo": Format(
        "Keras-YOLO",
        {".txt": rf"{PICTURE_SUFFIX} ++(?:{NUMBER},){{4}}\d"},
        advice=f"Export them again as YOLO Darknet or COCO. {_AS_CSV} {_CORNERS}, if you cannot.",
    ),
    "makesense": Format(
        "headerless makesense.ai",
        _row(".csv", rf"[^,\n]++(?:,{NUMBER}){{4}},.*?{PICTURE_SUFFIX},\d++,\d++ *+$"),
        advice="Add this first row: "
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height",
    ),
    "label-studio-csv": Format(
        "Label Studio CSV",
        {".csv": r'""original_width""', ".tsv": r'""original_width""'},
        advice="Export them again as JSON.",
    ),
    "datumaro": Format(
        "Datumaro",
        {
            ".json": json_key("dm_format_version")
            + "|"
            + json_key("categories", value=r'\{\s*+"(?:label|points|mask)"')
        },
        advice="Export them from CVAT as COCO 1.0, or convert them to COCO with Datumaro.",
    ),
    "vott": Format(
        "VoTT",
        dict.fromkeys((".json", ".vott"), json_key("asset", value=r'\{\s*+"(?:format|id|name)"')),
        advice="Export them from VoTT as Pascal VOC or as CSV.",
    ),
    "via-3": Format(
        "VIA 3",
        {".json": json_key("vid_list")},
        advice=f"{_AS_CSV} {_SIZES}.",
    ),
}
