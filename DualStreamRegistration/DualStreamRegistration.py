"""The file that Slicer loads at start-up. The rest is imported when the module is first used."""

from typing import Any

import qt
import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

import DualStreamRegistrationLib
from dualstream.resources import find_resource

_ICON_PATH = str(find_resource("Resources/Icons/DualStreamRegistration.png"))
_SAMPLE_FILES = {
    "Phantom MR": "PhantomMR.nrrd",
    "Phantom CT": "PhantomCT.nrrd",
    "Phantom CT organs": "PhantomCT.seg.nrrd",
}


class DualStreamRegistration(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = _("Dual-Stream Registration")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Registration")]
        # PyTorchUtils is not listed, so that the panel opens without it and can say what is missing.
        parent.dependencies = []
        parent.contributors = ["The DualStreamRegistration contributors"]
        parent.icon = qt.QIcon(_ICON_PATH)
        parent.helpText = _(
            "Registers a CT and an MR, rigidly or with deformation. Choose the two scans and click Register; no "
            "manual alignment is needed. Read the verdict and look at the result before you use it. The Sample Data "
            "module has a phantom to try it on. This is research software, not a medical device."
        )
        parent.acknowledgementText = _(
            "The networks were trained on the public CHAOS, BTCV and TCIA soft-tissue sarcoma data sets. Their weights "
            "are for non-commercial research (CC BY-NC-SA 4.0); the model card gives the credits."
        )
        slicer.app.connect("startupCompleted()", _register_sample_data)


def _register_sample_data() -> None:
    import SampleData

    # Local files, because SampleData.downloadSample() ignores a custom downloader.
    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="Dual-Stream Registration",
        sampleName="AbdomenPhantomCTMR",
        uris=[find_resource(f"Resources/SampleData/{name}").as_uri() for name in _SAMPLE_FILES.values()],
        fileNames=list(_SAMPLE_FILES.values()),
        nodeNames=list(_SAMPLE_FILES),
        loadFileTypes=["VolumeFile", "VolumeFile", "SegmentationFile"],
        thumbnailFileName=_ICON_PATH,
    )


class DualStreamRegistrationLogic(ScriptedLoadableModuleLogic):
    def register(self, *nodes: Any, **options: Any) -> Any:
        """The same as ``DualStreamRegistrationLib.register``."""
        return DualStreamRegistrationLib.register(*nodes, **options)


class DualStreamRegistrationWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        from DualStreamRegistrationLib.logic.worker_client import get_default_worker
        from DualStreamRegistrationLib.widget.panel import Panel

        super().setup()
        self.logic = DualStreamRegistrationLogic()
        self.panel = Panel(self.logic.getParameterNode, get_default_worker())
        self.layout.addWidget(self.panel.widget)

    def enter(self) -> None:
        self.panel.enter()

    def exit(self) -> None:
        self.panel.exit()

    def cleanup(self) -> None:
        self.panel.cleanup()


class DualStreamRegistrationTest(ScriptedLoadableModuleTest):
    SPACING_MM = 4.0
    MAX_MEAN_ERROR_MM = 2.5

    def runTest(self) -> None:
        self.test_register_phantom_within_tolerance()

    def test_register_phantom_within_tolerance(self) -> None:
        from DualStreamRegistrationLib.scene.sample_data import add_phantom

        slicer.mrmlScene.Clear()
        phantom = add_phantom(self.SPACING_MM)
        result = DualStreamRegistrationLib.register(phantom.mr, phantom.ct, phantom.ct_organs)
        error_mm = phantom.compute_mean_error(result.transform)
        self.assertNotEqual(result.verdict.level, "failed")
        self.assertLess(error_mm, self.MAX_MEAN_ERROR_MM)
        self.delayDisplay(f"Test passed: the mean error is {error_mm:.1f} mm")
