"""Slicer's SampleData module. Like the real one, `downloadSample` fetches each URI and ignores a custom downloader."""

import urllib.request
from pathlib import Path

import slicer

_sources = {}


class SampleDataLogic:
    @staticmethod
    def registerCustomSampleDataSource(category, sampleName, uris, fileNames, nodeNames, loadFileTypes, **options):
        _sources[sampleName] = list(zip(uris, fileNames, nodeNames, loadFileTypes, strict=True))


def downloadSample(sampleName):
    nodes = []
    for uri, file_name, node_name, file_type in _sources[sampleName]:
        assert uri.startswith("file:")
        path = str(Path(slicer.modules.cacheDirectory.name, file_name))
        urllib.request.urlretrieve(uri, path)
        if file_type == "SegmentationFile":
            nodes.append(slicer.modules.segmentations.logic().LoadSegmentationFromFile(path, False, node_name))
        else:
            nodes.append(slicer.modules.volumes.logic().AddArchetypeVolume(path, node_name, 0))
    assert all(nodes)
    return nodes[0]
