"""From folders, zips and CSV manifests to studies that are ready to screen."""
