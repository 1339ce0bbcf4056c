package dev.cairn.samples;

import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Dataset;
import java.io.BufferedInputStream;
import java.io.DataInputStream;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Random;
import java.util.stream.Stream;
import java.util.zip.GZIPInputStream;

/** Grey 28x28 images in ten classes, in batches of 128 that Cairn splits among the ranks. */
record Images(Dataset training, Dataset test) {
  static final int SIDE = 28;
  static final int CLASSES = 10;

  private static final int PIXELS = SIDE * SIDE;

  /** Reads the four files of MNIST, or of any dataset in its format. */
  static Images read(NDManager manager, Path directory, int limit) throws IOException {
    return new Images(
        read(manager, directory, "train", limit), read(manager, directory, "t10k", limit));
  }

  private static Dataset read(NDManager manager, Path directory, String part, int limit)
      throws IOException {
    byte[] pixels = readIdx(directory, part + "-images-idx3-ubyte", limit, SIDE, SIDE);
    byte[] labels = readIdx(directory, part + "-labels-idx1-ubyte", limit);
    if (labels.length != pixels.length / PIXELS) {
      throw new IOException(
          "The "
              + part
              + " files in "
              + directory
              + " have "
              + pixels.length / PIXELS
              + " images, but "
              + labels.length
              + " labels");
    }
    for (int i = 0; i < labels.length; i++) {
      if (Byte.toUnsignedInt(labels[i]) >= CLASSES) {
        throw new IOException(
            "Label " + i + " of the " + part + " files in " + directory + " is not from 0 to 9");
      }
    }
    return dataset(manager, pixels, labels, part.equals("train"));
  }

  private static byte[] readIdx(Path directory, String name, int limit, int... itemShape)
      throws IOException {
    Path file =
        Stream.of(name, name + ".gz", name.replace("-idx", ".idx"))
            .map(directory::resolve)
            .filter(Files::isRegularFile)
            .findFirst()
            .orElseThrow(
                () ->
                    new IOException("There is no " + name + " or " + name + ".gz in " + directory));
    try (InputStream raw = new BufferedInputStream(Files.newInputStream(file))) {
      // Browsers unzip a download and keep its name, so the content decides.
      raw.mark(1);
      boolean zipped = raw.read() == 0x1f;
      raw.reset();
      DataInputStream in = new DataInputStream(zipped ? new GZIPInputStream(raw) : raw);
      boolean fits = in.readInt() == 0x0801 + itemShape.length;
      long size = Math.min(in.readInt(), limit);
      for (int side : itemShape) {
        fits &= in.readInt() == side;
        size *= side;
      }
      if (!fits || size <= 0 || size > Integer.MAX_VALUE - 8) {
        throw new IOException(
            "it is not an IDX file of " + (itemShape.length == 0 ? "labels" : "28x28 images"));
      }
      byte[] bytes = in.readNBytes((int) size);
      if (bytes.length < size) {
        throw new EOFException();
      }
      return bytes;
    } catch (IOException e) {
      throw new IOException(
          "Cannot read "
              + file
              + ": "
              + (e instanceof EOFException ? "it ends too soon" : e.getMessage()),
          e);
    }
  }

  /** Draws a bright bar on noise, at a height that gives the class. */
  static Images generate(NDManager manager, int limit) {
    return new Images(
        generate(manager, Math.min(limit, 1_024), true),
        generate(manager, Math.min(limit, 256), false));
  }

  private static Dataset generate(NDManager manager, int count, boolean training) {
    Random random = new Random(training ? 1 : 2);
    byte[] pixels = new byte[count * PIXELS];
    byte[] labels = new byte[count];
    for (int image = 0; image < count; image++) {
      labels[image] = (byte) random.nextInt(CLASSES);
      for (int pixel = 0; pixel < PIXELS; pixel++) {
        boolean inBar = pixel / SIDE / 2 == labels[image] + 2;
        pixels[image * PIXELS + pixel] = (byte) (random.nextInt(128) + (inBar ? 128 : 0));
      }
    }
    return dataset(manager, pixels, labels, training);
  }

  private static Dataset dataset(NDManager manager, byte[] pixels, byte[] labels, boolean shuffle) {
    return new ArrayDataset.Builder()
        .setData(
            manager.create(
                ByteBuffer.wrap(pixels), new Shape(labels.length, 1, SIDE, SIDE), DataType.UINT8))
        .optLabels(manager.create(labels).toType(DataType.INT64, false))
        .addTransform(batch -> batch.toType(DataType.FLOAT32, false).divi(255))
        .setSampling(128, shuffle)
        .build();
  }
}
