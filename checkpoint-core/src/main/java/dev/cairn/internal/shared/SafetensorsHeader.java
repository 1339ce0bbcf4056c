package dev.cairn.internal.shared;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.exc.StreamConstraintsException;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.CharacterCodingException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Comparator;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * The table of contents of a safetensors file: an 8-byte little-endian length, JSON, and then the
 * tensors' bytes with no holes or overlaps.
 */
public final class SafetensorsHeader {
  // The format allows 100 MB, which would not fit a small heap once parsed.
  private static final int MAX_BYTES = 32 << 20;
  private static final int MAX_TENSORS = 200_000;
  private static final int MAX_RANK = 32;
  private static final String METADATA = "__metadata__";
  private static final Pattern DTYPE =
      Pattern.compile("(?:BF|[FIUC])(4|6|8|16|32|64)(?:_[A-Z0-9]{1,12})?");
  private static final JsonFactory JSON =
      JsonFactory.builder()
          .disable(JsonFactory.Feature.CANONICALIZE_FIELD_NAMES)
          .streamReadConstraints(
              StreamReadConstraints.builder()
                  .maxNestingDepth(8)
                  .maxNameLength(4096)
                  .maxStringLength(MAX_BYTES)
                  .build())
          .build();

  /**
   * One tensor.
   *
   * @param name its name
   * @param dtype the format's name for its type, such as {@code F32}
   * @param shape its dimensions, of which a scalar has none
   * @param offset where its bytes start, counted from the end of the header
   * @param size the number of bytes
   */
  public record Tensor(String name, String dtype, List<Long> shape, long offset, long size) {}

  /** The bytes were read, and are not a safetensors file. */
  public static final class MalformedException extends IOException {
    private static final long serialVersionUID = 1L;

    MalformedException(String message, Throwable cause) {
      super(message, cause);
    }
  }

  private final List<Tensor> tensors;
  private final Map<String, String> metadata;
  private final long dataStart;

  private SafetensorsHeader(List<Tensor> tensors, Map<String, String> metadata, long dataStart) {
    this.tensors = List.copyOf(tensors);
    this.metadata = Collections.unmodifiableMap(metadata);
    this.dataStart = dataStart;
  }

  /** Returns the tensors in the order of their bytes. */
  public List<Tensor> tensors() {
    return tensors;
  }

  /** Returns the texts under {@code __metadata__}. */
  public Map<String, String> metadata() {
    return metadata;
  }

  /** Returns the position in the file from which the tensors' offsets count. */
  public long dataStart() {
    return dataStart;
  }

  /** Returns the bytes that precede these tensors' data in a file. */
  public static byte[] encode(List<Tensor> tensors) throws IOException {
    return encode(tensors, Map.of("format", "pt"));
  }

  /**
   * Returns the bytes that precede these tensors' data in a file with this {@code __metadata__}.
   */
  public static byte[] encode(List<Tensor> tensors, Map<String, String> metadata)
      throws IOException {
    ByteArrayOutputStream json = new ByteArrayOutputStream();
    try (JsonGenerator out = JSON.createGenerator(json)) {
      out.writeStartObject();
      out.writeObjectFieldStart(METADATA);
      for (Map.Entry<String, String> entry : new TreeMap<>(metadata).entrySet()) {
        out.writeStringField(entry.getKey(), entry.getValue());
      }
      out.writeEndObject();
      for (Tensor tensor : tensors) {
        out.writeObjectFieldStart(tensor.name());
        out.writeStringField("dtype", tensor.dtype());
        out.writeFieldName("shape");
        long[] shape = tensor.shape().stream().mapToLong(Long::longValue).toArray();
        out.writeArray(shape, 0, shape.length);
        out.writeFieldName("data_offsets");
        out.writeArray(new long[] {tensor.offset(), tensor.offset() + tensor.size()}, 0, 2);
        out.writeEndObject();
      }
      out.writeEndObject();
    }
    while (json.size() % 8 != 0) {
      json.write(' ');
    }
    byte[] header =
        ByteBuffer.allocate(8 + json.size())
            .order(ByteOrder.LITTLE_ENDIAN)
            .putLong(json.size())
            .put(json.toByteArray())
            .array();
    // Reading it back is the one sure way never to write what a reader would refuse.
    long size = header.length + tensors.stream().mapToLong(Tensor::size).sum();
    read(new ByteArrayInputStream(header), size, "The file being written");
    return header;
  }

  /**
   * Reads and checks the header at the start of a stream, which is left open.
   *
   * @param fileSize the size of the whole file, or -1 if that is not known yet
   * @param where the file's name, for messages
   * @throws MalformedException if this is not a well-formed safetensors file of that size
   */
  public static SafetensorsHeader read(InputStream in, long fileSize, String where)
      throws IOException {
    try {
      byte[] prefix = in.readNBytes(8);
      check(prefix.length == 8, "it has fewer than 8 bytes");
      long length = ByteBuffer.wrap(prefix).order(ByteOrder.LITTLE_ENDIAN).getLong();
      long room = fileSize < 0 ? Long.MAX_VALUE : fileSize - 8;
      if (length < 2 || length > Math.min(MAX_BYTES, room)) {
        // The length of a real header, in a file that was cut short, can look like a signature.
        Optional<String> kind =
            length >= 2 && length <= MAX_BYTES ? Optional.empty() : FileKinds.describe(prefix);
        check(kind.isEmpty(), "it is " + kind.orElse(""));
        check(
            length >= 2 && length <= room,
            "its header claims " + length + " bytes in a file of " + fileSize);
        throw new StreamConstraintsException(
            "its header is over the limit of " + MAX_BYTES + " bytes");
      }
      Map<String, String> metadata = new LinkedHashMap<>();
      List<Tensor> tensors = parse(in.readNBytes((int) length), metadata);
      tensors.sort(Comparator.comparingLong(Tensor::offset).thenComparingLong(Tensor::size));
      long end = 0;
      for (Tensor tensor : tensors) {
        check(tensor.offset() == end, "there is a hole or an overlap before ", tensor.name());
        end += tensor.size();
      }
      check(
          fileSize < 0 || end == room - length,
          "its tensors need " + end + " bytes but it holds " + (room - length));
      return new SafetensorsHeader(tensors, metadata, 8 + length);
    } catch (JsonProcessingException | CharacterCodingException e) {
      String reason =
          e instanceof JsonProcessingException j ? j.getOriginalMessage() : "it is not UTF-8";
      throw new MalformedException(where + " is not a valid safetensors file: " + reason, e);
    }
  }

  private static List<Tensor> parse(byte[] json, Map<String, String> metadata) throws IOException {
    Map<String, Tensor> tensors = new LinkedHashMap<>();
    try (JsonParser in =
        JSON.createParser(
            new InputStreamReader(new ByteArrayInputStream(json), UTF_8.newDecoder()))) {
      check(in.nextToken() == JsonToken.START_OBJECT, "its header is not a JSON object");
      for (String name; (name = in.nextFieldName()) != null; ) {
        in.nextToken();
        if (name.equals(METADATA)) {
          readMetadata(in, metadata);
        } else {
          check(tensors.put(name, tensor(name, in)) == null, "it names ", name, " twice");
          check(tensors.size() <= MAX_TENSORS, "it is over the limit of 200,000 tensors");
        }
      }
      check(in.nextToken() == null, "there is text after its header");
    }
    return new ArrayList<>(tensors.values());
  }

  /** The format allows only texts here, but no reader needs to refuse a file for anything else. */
  private static void readMetadata(JsonParser in, Map<String, String> metadata) throws IOException {
    if (in.currentToken() != JsonToken.START_OBJECT) {
      in.skipChildren();
      return;
    }
    for (String key; (key = in.nextFieldName()) != null; in.skipChildren()) {
      if (in.nextToken() == JsonToken.VALUE_STRING) {
        metadata.put(key, in.getText());
        check(
            metadata.size() <= MAX_TENSORS, "it is over the limit of 200,000 entries of metadata");
      }
    }
  }

  private static Tensor tensor(String name, JsonParser in) throws IOException {
    check(in.currentToken() == JsonToken.START_OBJECT, name, " is not an object");
    String dtype = "";
    List<Long> shape = null;
    List<Long> offsets = List.of();
    for (String field; (field = in.nextFieldName()) != null; ) {
      boolean isString = in.nextToken() == JsonToken.VALUE_STRING;
      switch (field) {
        case "dtype" -> {
          check(isString, "the dtype of ", name, " is not a string");
          dtype = in.getText();
        }
        case "shape" -> shape = numbers(name, in);
        case "data_offsets" -> offsets = numbers(name, in);
        default -> in.skipChildren();
      }
    }
    if (shape == null || offsets.size() != 2) {
      throw new StreamConstraintsException(name + " lacks a shape or its two offsets");
    }
    Matcher type = DTYPE.matcher(dtype.equals("BOOL") ? "U8" : dtype);
    check(type.matches(), name, " has no known dtype");
    long size = offsets.get(1) - offsets.get(0);
    try {
      long bits = shape.stream().reduce(Long.parseLong(type.group(1)), Math::multiplyExact);
      check(bits == Math.multiplyExact(size, 8), "the shape and offsets of ", name, " disagree");
    } catch (ArithmeticException e) {
      throw new StreamConstraintsException(name + " is impossibly large");
    }
    return new Tensor(name, dtype, shape, offsets.get(0), size);
  }

  private static List<Long> numbers(String name, JsonParser in) throws IOException {
    check(in.currentToken() == JsonToken.START_ARRAY, name, " has no list where one belongs");
    List<Long> numbers = new ArrayList<>();
    while (in.nextToken() != JsonToken.END_ARRAY) {
      check(
          in.currentToken() == JsonToken.VALUE_NUMBER_INT && in.getLongValue() >= 0,
          name,
          " has a dimension or offset that is not a whole number");
      numbers.add(in.getLongValue());
      check(numbers.size() <= MAX_RANK, name, " is over the limit of 32 dimensions");
    }
    return List.copyOf(numbers);
  }

  /**
   * Takes the message in parts, because joining them for every tensor would take most of the time.
   */
  private static void check(boolean holds, String... otherwise) throws JsonProcessingException {
    if (!holds) {
      throw new StreamConstraintsException(String.join("", otherwise));
    }
  }
}
