"""What a gate's camera sees: clips, pictures that are held up, and heads that are simulated from one photo."""

from functools import cache

import av
import cv2
import numpy as np
from conftest import TEST_DATA

# Sixteen frames of each movement, as shares of a full turn to the person's left.
ONCE = np.sin(np.linspace(0, np.pi, 12)).tolist()
TWICE = np.sin(np.linspace(0, 2 * np.pi, 14)).tolist()
MOVEMENTS = {
    "turn_left": [0, 0, *ONCE, 0, 0],
    "turn_right": [0, 0, *(-share for share in ONCE), 0, 0],
    "turn_left_right": [0, *TWICE, 0],
    "turn_right_left": [0, *(-share for share in TWICE), 0],
}


def jpeg(image, quality=90):
    return cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def read(path):
    return cv2.imread(str(path))


@cache
def clip(path):
    with av.open(str(path)) as video:
        return [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]


def noisy(image, rng, deviation=2.0):
    return (image + rng.normal(0, deviation, image.shape)).clip(0, 255).astype(np.uint8)


def varied(image, rng):
    """The same scene once more: moved, turned, nearer or farther, in other light, and perhaps blurred."""
    height, width = image.shape[:2]
    move = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-10, 10), rng.uniform(0.9, 1.2))
    move[:, 2] += rng.uniform(-25, 25, 2)
    moved = cv2.warpAffine(image, move, (width, height), borderMode=cv2.BORDER_REFLECT)
    seen = noisy(moved * rng.uniform(0.7, 1.25), rng, rng.uniform(0, 4))
    if rng.random() < 0.3:
        seen = cv2.GaussianBlur(seen, (0, 0), rng.uniform(0.5, 2))
    return jpeg(seen, int(rng.integers(60, 96)))


class Still:
    """One photo of a face."""

    def __init__(self, image):
        self.image, self.size = image, image.shape[1::-1]
        model = str(TEST_DATA / "models/face_detection_yunet_2023mar.onnx")
        faces = cv2.FaceDetectorYN.create(model, "", self.size, 0.6).detect(image)[1]
        face = min(faces, key=lambda face: abs(face[0] + face[2] / 2 - self.size[0] / 2))
        self.centre, self.sides, self.nose = face[:2] + face[2:4] / 2, face[2:4], face[8:10]
        self.eyes_apart = np.linalg.norm(face[4:6] - face[6:8])
        self.is_frontal = abs(self.nose[0] - (face[4] + face[6]) / 2) < 0.15 * self.eyes_apart

    def among_its_mirror_images(self, rng):
        """Shrunk into a larger frame, whose rest is filled with reflections of it."""
        move = cv2.getRotationMatrix2D(self.centre.tolist(), rng.uniform(-10, 10), rng.uniform(0.45, 1.3))
        move[:, 2] += [320, 240] - self.centre + rng.uniform(-30, 30, 2)
        return jpeg(noisy(cv2.warpAffine(self.image, move, (640, 480), borderMode=cv2.BORDER_REFLECT), rng))

    def tilted(self, yaw, pitch, distance, stretch):
        """As a flat print at these angles, in degrees, so many face widths from the camera, and drawn out sideways."""
        turns = [cv2.Rodrigues(np.radians(axis))[0] for axis in ([0.0, yaw, 0.0], [pitch, 0.0, 0.0])]
        corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * self.sides[0]
        moved = corners * [stretch, 1, 1] @ (turns[0] @ turns[1]).T
        seen = moved[:, :2] / (1 + moved[:, 2:] / (distance * self.sides[0]))
        warp = cv2.getPerspectiveTransform(np.float32(corners[:, :2] + self.centre), np.float32(seen + self.centre))
        return cv2.warpPerspective(self.image, warp, self.size, borderMode=cv2.BORDER_REPLICATE)

    def turned(self, degrees):
        """As a head, half an ellipsoid with a nose on it, that has turned to its left."""
        y, x = np.mgrid[: self.size[1], : self.size[0]].astype(np.float32)
        across, down = (x - self.centre[0]) / (0.62 * self.sides[0]), (y - self.centre[1]) / (0.75 * self.sides[1])
        skull = 0.6 * self.sides[0] * np.sqrt(np.clip(1 - across**2 - down**2, 0, 1))
        from_tip = np.hypot((x - self.nose[0]) / 0.3, (y - self.nose[1]) / 0.35) / self.eyes_apart
        depth, angle = skull + 0.35 * self.eyes_apart * np.exp(-(from_tip**2) / 2), np.radians(degrees)
        lands = self.centre[0] + (x - self.centre[0]) * np.cos(angle) + depth * np.sin(angle)
        # What is nearer hides what it moves over.
        lands = np.maximum.accumulate(lands, 1) if degrees > 0 else np.minimum.accumulate(lands[:, ::-1], 1)[:, ::-1]
        source = np.float32([np.interp(x[0], row, x[0]) for row in lands])
        return cv2.remap(self.image, source, y, cv2.INTER_LINEAR)

    def moving(self, movement, rng):
        return [jpeg(noisy(self.turned(35 * share), rng)) for share in MOVEMENTS[movement]]

    def waved(self, movement, rng):
        """Tilted in time with the movement, one way or the other, since either may look like a turn."""
        yaw, pitch = rng.uniform(30, 60) * rng.choice([-1, 1]), rng.uniform(-30, 30)
        distance, stretch = rng.uniform(2.5, 6), rng.uniform(-0.2, 0.2)
        views = (self.tilted(yaw * s, pitch * abs(s), distance, 1 + stretch * abs(s)) for s in MOVEMENTS[movement])
        return [jpeg(noisy(view * rng.uniform(0.9, 1.1), rng, 4.0)) for view in views]
