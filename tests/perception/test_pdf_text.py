import numpy as np
import pypdfium2
import pytest

from foveal.perception.image import read_image
from foveal.perception.image.pdf import text_layer

from support.archive import typed_pdf


@pytest.mark.parametrize("rotation", [0, 90, 180])
def test_a_line_of_a_pdf_has_the_box_of_its_ink(tmp_path, rotation):
    path = typed_pdf(tmp_path / "a.pdf", [["First page"], ["Minutes of the Quayside Trust"]])
    document = pypdfium2.PdfDocument(path.read_bytes())
    document[1].set_rotation(rotation)
    document.save(path)
    document.close()

    layers = text_layer(str(path), [2, 3])
    [(text, box)] = layers[2]
    assert list(layers) == [2] and text == "Minutes of the Quayside Trust"
    ys, xs = np.nonzero(np.asarray(read_image(f"{path}#page=2").image.convert("L")) < 128)
    assert np.allclose(box, (xs.min(), ys.min(), xs.max(), ys.max()), atol=6)
