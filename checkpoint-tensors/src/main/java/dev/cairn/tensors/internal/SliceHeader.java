package dev.cairn.tensors.internal;

import static java.util.Objects.requireNonNull;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParseException;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import java.io.IOException;
import java.io.InputStream;
import java.io.StringWriter;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * A safetensors header, with the places of its tensors in larger ones. PyTorch DCP keeps those in
 * {@code __metadata__}, as a text of JSON: {@code {"w": {"saved_offsets": [3, 0]}}}. Cairn adds
 * {@code global_shape}, without which nobody can tell that the last slice is missing.
 *
 * @param metadata the rest of {@code __metadata__}
 * @param sliced whether the file has such places, and not simply whole tensors
 */
public record SliceHeader(List<Slice> slices, Map<String, String> metadata, boolean sliced) {
  private static final String INFO = "DCP_SHARDING_INFO";
  private static final String VERSION = "DCP_VERSION";
  private static final String OFFSETS = "saved_offsets";
  private static final String GLOBAL_SHAPE = "global_shape";
  private static final JsonFactory JSON =
      JsonFactory.builder().disable(JsonFactory.Feature.CANONICALIZE_FIELD_NAMES).build();

  /** Lays tensors out in a file, one after the other. */
  public static List<SafetensorsHeader.Tensor> entries(List<TensorInfo> tensors) {
    List<SafetensorsHeader.Tensor> entries = new ArrayList<>();
    long offset = 0;
    for (TensorInfo tensor : tensors) {
      entries.add(
          new SafetensorsHeader.Tensor(
              tensor.name(), tensor.dtype(), tensor.shape(), offset, tensor.bytes()));
      offset += tensor.bytes();
    }
    return entries;
  }

  /** Returns the header of a file with these slices, whose own files and positions are ignored. */
  static byte[] encode(List<Slice> slices) throws IOException {
    StringWriter info = new StringWriter();
    try (JsonGenerator out = JSON.createGenerator(info)) {
      out.writeStartObject();
      for (Slice slice : slices) {
        out.writeObjectFieldStart(slice.name());
        writeNumbers(out, OFFSETS, slice.region().offsets());
        writeNumbers(out, GLOBAL_SHAPE, requireNonNull(slice.globalShape()));
        out.writeEndObject();
      }
      out.writeEndObject();
    }
    return SafetensorsHeader.encode(
        entries(slices.stream().map(SliceHeader::asStored).toList()),
        Map.of("format", "pt", VERSION, "1.0", INFO, info.toString()));
  }

  static TensorInfo asStored(Slice slice) {
    return new TensorInfo(slice.name(), slice.dtype(), slice.region().shape());
  }

  private static void writeNumbers(JsonGenerator out, String field, List<Long> numbers)
      throws IOException {
    out.writeFieldName(field);
    out.writeArray(numbers.stream().mapToLong(Long::longValue).toArray(), 0, numbers.size());
  }

  /** Reads the header at the start of a stream, and no byte beyond it. */
  static SliceHeader read(InputStream in, String file, long size, Object place) throws IOException {
    String where = file + " in " + place;
    SafetensorsHeader header;
    try {
      header = SafetensorsHeader.read(in, size, where);
    } catch (SafetensorsHeader.MalformedException e) {
      throw (IOException) new MalformedTensorsException(LocalFiles.reason(e)).initCause(e);
    }
    Map<String, String> metadata = new LinkedHashMap<>(header.metadata());
    String info = metadata.remove(INFO);
    if (info != null) {
      metadata.remove(VERSION);
    }
    try {
      Map<String, Map<String, List<Long>>> places = info == null ? null : parse(info);
      // A program that renames a file's tensors may carry its metadata along.
      boolean mustHavePlaces =
          places != null && FileNames.parse(file).filter(FileNames.Parsed::slices).isPresent();
      List<Slice> slices = new ArrayList<>();
      // A header may have 200,000 tensors, and a few shapes. Checkpoints that are compared have the
      // same names.
      Map<Region, Region> regions = new HashMap<>();
      for (SafetensorsHeader.Tensor tensor : header.tensors()) {
        List<Long> shape = tensor.shape();
        Map<String, List<Long>> own =
            (places == null || !(mustHavePlaces || places.containsKey(tensor.name())))
                ? Map.of(OFFSETS, Collections.nCopies(shape.size(), 0L), GLOBAL_SHAPE, shape)
                : places.getOrDefault(tensor.name(), Map.of());
        Region region = regions.computeIfAbsent(regionOf(tensor, own.get(OFFSETS)), first -> first);
        slices.add(
            new Slice(
                tensor.name().intern(),
                tensor.dtype().intern(),
                region,
                shape.equals(own.get(GLOBAL_SHAPE)) ? region.shape() : own.get(GLOBAL_SHAPE),
                file,
                header.dataStart() + tensor.offset()));
      }
      return new SliceHeader(slices, metadata, info != null);
    } catch (JsonProcessingException | IllegalArgumentException e) {
      throw new MalformedTensorsException(
          "%s has a bad %s: %s"
              .formatted(
                  where,
                  INFO,
                  e instanceof JsonProcessingException json
                      ? json.getOriginalMessage()
                      : e.getMessage()));
    }
  }

  private static Region regionOf(SafetensorsHeader.Tensor tensor, @Nullable List<Long> offsets) {
    if (offsets == null) {
      throw new IllegalArgumentException(tensor.name() + " has no " + OFFSETS);
    }
    try {
      return new Region(offsets, tensor.shape());
    } catch (IllegalArgumentException e) {
      throw new IllegalArgumentException(tensor.name() + ". " + e.getMessage(), e);
    }
  }

  private static Map<String, Map<String, List<Long>>> parse(String info) throws IOException {
    Map<String, Map<String, List<Long>>> places = new HashMap<>();
    try (JsonParser json = JSON.createParser(info)) {
      expect(json, json.nextToken() == JsonToken.START_OBJECT, "it is not an object");
      for (String tensor; (tensor = json.nextFieldName()) != null; ) {
        expect(json, json.nextToken() == JsonToken.START_OBJECT, "an entry is not an object");
        Map<String, List<Long>> fields = new HashMap<>();
        for (String field; (field = json.nextFieldName()) != null; json.skipChildren()) {
          json.nextToken();
          if (field.equals(OFFSETS) || field.equals(GLOBAL_SHAPE)) {
            fields.put(field, numbers(json, tensor));
          }
        }
        places.put(tensor, fields);
      }
    }
    return places;
  }

  private static List<Long> numbers(JsonParser json, String tensor) throws IOException {
    List<Long> numbers = new ArrayList<>();
    boolean isList = json.currentToken() == JsonToken.START_ARRAY;
    while (isList
        && json.nextToken() == JsonToken.VALUE_NUMBER_INT
        && json.getNumberType() != JsonParser.NumberType.BIG_INTEGER
        && numbers.size() < 32) {
      numbers.add(json.getLongValue());
    }
    expect(
        json,
        isList && json.currentToken() == JsonToken.END_ARRAY,
        "the place of " + tensor + " overflows, or is not a list of whole numbers");
    return numbers;
  }

  private static void expect(JsonParser json, boolean holds, String otherwise)
      throws JsonParseException {
    if (!holds) {
      throw new JsonParseException(json, otherwise);
    }
  }
}
