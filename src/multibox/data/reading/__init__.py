"""The private stages of `load_dataset`.

In order, `archive` unpacks a zip, `inventory` lists the files, and `selection` has their formats
read them as `labels`, through `text`. Then `pairing` finds the images, `repair` mends the boxes,
and `grouping` makes the splits.
"""
