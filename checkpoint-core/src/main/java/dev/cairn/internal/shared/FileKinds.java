package dev.cairn.internal.shared;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.util.List;
import java.util.Optional;
import java.util.regex.Pattern;

/** Names the files that are often mistaken for safetensors, by their first bytes. */
final class FileKinds {
  private static final String CONVERT = "Convert it with safetensors.torch.save_file";

  private record Kind(String start, String description) {}

  private static final List<Kind> KINDS =
      List.of(
          new Kind(
              "version ", "a Git LFS pointer, which stands in for the real file. Run git lfs pull"),
          new Kind(
              "PK\\x03\\x04",
              "a zip archive, as torch.save, torch.jit.save and numpy.savez write. " + CONVERT),
          new Kind(
              "\\x80[\\x02-\\x05]",
              "a Python pickle, as older versions of torch.save write. " + CONVERT),
          new Kind("DJL@", "a DJL parameter file. Open it with Model.load"),
          new Kind("GGUF", "a GGUF file"),
          new Kind("\\x89HDF", "an HDF5 file, as Keras writes"),
          new Kind("\\x93NUMPY", "a NumPy array"),
          new Kind("\\x1f\\x8b|\\x28\\xb5\\x2f\\xfd|\\xfd7zXZ|BZh", "compressed. Unpack it first"),
          new Kind("\\x08[\\x03-\\x0f][\\x12\\x3a]", "a protocol buffer, such as an ONNX model"),
          new Kind("\\s*<[\\p{Print}\\s]+$", "an HTML or XML page, as a failed download leaves"),
          new Kind("[{\\[][\\p{Print}\\s]+$", "JSON"),
          new Kind("[\\p{Print}\\s]+$", "text"),
          new Kind("\\x00+$", "zeroed at its start, as by a copy that did not finish"));

  private FileKinds() {}

  /** Completes the sentence "it is", for the first eight bytes of a file. */
  static Optional<String> describe(byte[] start) {
    String text = new String(start, ISO_8859_1);
    return KINDS.stream()
        .filter(kind -> Pattern.compile(kind.start()).matcher(text).lookingAt())
        .map(Kind::description)
        .findFirst();
  }
}
