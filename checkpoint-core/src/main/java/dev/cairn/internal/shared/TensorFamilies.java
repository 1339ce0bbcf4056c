package dev.cairn.internal.shared;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParseException;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.core.JsonToken;
import com.fasterxml.jackson.core.json.JsonReadFeature;
import java.io.CharConversionException;
import java.io.IOException;
import java.io.InputStream;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Tells which files of tensors are of no use without each other. Such a <em>family</em> is an index
 * and the files that it names, whatever those are called. Without an index, it is the files whose
 * names differ only in their numbers.
 */
public final class TensorFamilies {
  private static final int MAX_INDEX_BYTES = 32 << 20;
  private static final Pattern FILE =
      Pattern.compile(
          "(?s)(.*/)?(?:shard-[0-9]{5,9}-(?=.+-of-))?([^/]+?)(?:-[0-9]{5,9}-of-[0-9]{5,9})?\\.safetensors");

  /** Hugging Face also has indexes of pickles, and of variants such as {@code fp16}. */
  private static final Pattern INDEX =
      Pattern.compile("(?s)(.+)(?:\\.safetensors|(\\.bin))\\.index(\\.[^/.]+)?\\.json");

  private static final String HEADERS = ".slice-headers";

  /** People edit an index by hand when they merge or prune models. */
  private static final JsonFactory JSON =
      JsonFactory.builder()
          .disable(JsonFactory.Feature.CANONICALIZE_FIELD_NAMES)
          .enable(
              JsonReadFeature.ALLOW_JAVA_COMMENTS,
              JsonReadFeature.ALLOW_YAML_COMMENTS,
              JsonReadFeature.ALLOW_SINGLE_QUOTES,
              JsonReadFeature.ALLOW_UNQUOTED_FIELD_NAMES,
              JsonReadFeature.ALLOW_TRAILING_COMMA,
              JsonReadFeature.ALLOW_NON_NUMERIC_NUMBERS)
          .build();

  private TensorFamilies() {}

  /** Opens a file by its name. */
  public interface Opener {
    /** Returns its content, which the caller closes. */
    InputStream open(String name) throws IOException;
  }

  /**
   * What an index says.
   *
   * @param shards the file of each tensor, by its name beside the index
   * @param totalBytes the size of all tensors together, or 0 if it does not say
   */
  public record Index(Map<String, String> shards, long totalBytes) {}

  /**
   * Returns the files of each family. Several indexes may name one file. An index that cannot be
   * parsed counts only by its name.
   *
   * @param sizes the size of each file, by its name
   */
  public static SortedMap<String, Set<String>> of(Map<String, Long> sizes, Opener files)
      throws IOException {
    SortedMap<String, Set<String>> families = new TreeMap<>();
    for (Map.Entry<String, Long> file : sizes.entrySet()) {
      String index = file.getKey();
      if (INDEX.matcher(index).matches()) {
        Set<String> members = new TreeSet<>(Set.of(index));
        try {
          String directory = index.substring(0, index.lastIndexOf('/') + 1);
          for (String shard : readIndex(files, index, file.getValue()).shards().values()) {
            members.add(directory + shard.replaceFirst("^\\./", ""));
          }
          members.retainAll(sizes.keySet());
          families.put(byName(index).orElseThrow(), members);
        } catch (IllegalArgumentException e) {
          // Opening that family says what is wrong with it.
        }
      }
    }
    Set<String> indexedFamilies = Set.copyOf(families.keySet());
    Set<String> indexedFiles = new HashSet<>();
    families.values().forEach(indexedFiles::addAll);
    for (String name : sizes.keySet()) {
      byName(name)
          .filter(family -> !indexedFamilies.contains(family) && !indexedFiles.contains(name))
          .ifPresent(family -> families.computeIfAbsent(family, key -> new TreeSet<>()).add(name));
    }
    return families;
  }

  /** Returns the family that a file's name suggests. An index may put it into another. */
  public static Optional<String> byName(String file) {
    Matcher index = INDEX.matcher(file);
    if (index.matches()) {
      return Optional.of(index.group(1) + group(index, 3) + group(index, 2));
    } else if (file.endsWith(HEADERS)) {
      return Optional.of(file.substring(0, file.length() - HEADERS.length()));
    }
    Matcher shard = FILE.matcher(file);
    return shard.matches() ? Optional.of(group(shard, 1) + shard.group(2)) : Optional.empty();
  }

  private static String group(Matcher match, int number) {
    return Objects.requireNonNullElse(match.group(number), "");
  }

  /**
   * Reads an index, as Hugging Face writes it.
   *
   * @throws IllegalArgumentException with the rest of a sentence about the file, if it is no index
   */
  public static Index readIndex(Opener files, String name, long size) throws IOException {
    if (size > MAX_INDEX_BYTES) {
      throw new IllegalArgumentException("is over the limit of " + MAX_INDEX_BYTES + " bytes");
    }
    try (InputStream in = files.open(name);
        JsonParser json = JSON.createParser(in)) {
      return parse(json);
    } catch (JsonProcessingException | CharConversionException e) {
      throw new IllegalArgumentException(
          "is not a safetensors index: "
              + (e instanceof JsonProcessingException json
                  ? json.getOriginalMessage()
                  : e.getMessage()),
          e);
    }
  }

  /** Hugging Face and DCP put the metadata first, and nothing after the map is read. */
  private static Index parse(JsonParser json) throws IOException {
    long totalBytes = 0;
    json.nextToken();
    for (String field; (field = json.nextFieldName()) != null; json.skipChildren()) {
      boolean isMap = json.nextToken() == JsonToken.START_OBJECT;
      if (isMap && field.equals("metadata")) {
        for (String key; (key = json.nextFieldName()) != null; json.skipChildren()) {
          if (json.nextToken() == JsonToken.VALUE_NUMBER_INT && key.equals("total_size")) {
            totalBytes = json.getNumberValue().longValue();
          }
        }
      } else if (isMap && field.equals("weight_map")) {
        Map<String, String> shards = new LinkedHashMap<>();
        for (String tensor; (tensor = json.nextFieldName()) != null; ) {
          if (json.nextToken() != JsonToken.VALUE_STRING) {
            throw new JsonParseException(json, "the shard of " + tensor + " is not a string");
          }
          shards.put(tensor, json.getText());
        }
        return new Index(shards, totalBytes);
      }
    }
    throw new JsonParseException(json, "it has no weight_map");
  }
}
