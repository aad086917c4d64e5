"""VOC and COCO scores, from boxes alone."""
