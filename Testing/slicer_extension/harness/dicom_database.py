"""Slicer's DICOM database, as far as the extension queries it, and nodes as Slicer's importers mark them."""

import numpy as np
import slicer

from dualstream.core.volume import Volume
from DualStreamRegistrationLib.scene.sample_data import add_volume
from support import dicom_factories


class DicomDatabase:
    isOpen = True

    def __init__(self, directory):
        self._directory = directory
        self._files, self._datasets = {}, {}

    def load_series(self, volume, modality, **attributes):
        """Write and index a series, and return its node."""
        datasets = dicom_factories.make_slice_datasets(volume, modality, **attributes)
        node = add_volume(Volume(np.rint(volume.voxels).astype(np.int16), volume.grid), modality)
        node.SetAttribute("DICOM.instanceUIDs", " ".join(map(self._add_dataset, datasets)))
        return node

    def load_dose(self, dose, **attributes):
        return self.link_object(add_volume(dose, "dose"), dicom_factories.make_rtdose_dataset(dose, **attributes))

    def link_object(self, node, dataset):
        """The importers of doses, structure sets and SEG record the series in the subject hierarchy only."""
        self._add_dataset(dataset)
        hierarchy = slicer.mrmlScene.GetSubjectHierarchyNode()
        hierarchy.SetItemUID(hierarchy.CreateItem(hierarchy.GetSceneItemID(), node), "DICOM", dataset.SeriesInstanceUID)
        return node

    def get_header(self, node):
        return self._datasets[node.GetAttribute("DICOM.instanceUIDs").split()[0]]

    def _add_dataset(self, dataset):
        uid = dataset.SOPInstanceUID
        self._files[uid], self._datasets[uid] = (
            str(dicom_factories.save_dataset(dataset, self._directory / uid)),
            dataset,
        )
        return uid

    def fileForInstance(self, uid):
        return self._files.get(uid, "")

    def instancesForSeries(self, series_uid):
        return tuple(uid for uid, header in self._datasets.items() if header.SeriesInstanceUID == series_uid)

    def instanceValue(self, uid, tag):
        element = self._datasets[uid].get(int(tag.replace(",", ""), 16))
        return str(element.value) if element else ""
