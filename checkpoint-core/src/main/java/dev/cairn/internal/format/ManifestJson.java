package dev.cairn.internal.format;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.US_ASCII;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.JsonToken;
import dev.cairn.StorageMetadata;
import dev.cairn.UnsupportedFormatException;
import java.io.IOException;
import java.nio.file.attribute.PosixFilePermission;
import java.nio.file.attribute.PosixFilePermissions;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import java.util.zip.CRC32C;

/** {@code manifest.json}, as docs/reference/format.md specifies it. */
public final class ManifestJson {
  static final long VERSION = 1;

  private static final String VERSION_FIELD = "cairn_format";
  private static final String CHECKSUM_FIELD = "manifest_crc32c";
  private static final String ENDING = "\"\n}\n";
  private static final Pattern HEAD =
      Pattern.compile("\\{\\s*\"" + VERSION_FIELD + "\"\\s*:\\s*([0-9]{1,9})\\s*,");
  private static final Pattern TAIL =
      Pattern.compile("\"" + CHECKSUM_FIELD + "\": \"([0-9a-f]{8})" + ENDING + "\\z");
  private static final Pattern MODE = Pattern.compile("([r-][w-][x-]){3}");
  private static final int EDGE_BYTES = 64;
  private static final HexFormat HEX = HexFormat.of();

  private ManifestJson() {}

  /**
   * Returns the bytes to commit.
   *
   * @throws IllegalArgumentException if a reader would refuse them for their size
   */
  public static byte[] encode(Manifest manifest) {
    byte[] json =
        Json.object(
            out -> {
              out.writeNumberField(VERSION_FIELD, VERSION);
              out.writeStringField("nonce", manifest.nonce());
              out.writeObjectFieldStart("metadata");
              MetadataJson.writeDescription(manifest.metadata(), out);
              out.writeEndObject();
              out.writeArrayFieldStart("directories");
              for (String directory : manifest.directories()) {
                out.writeString(directory);
              }
              out.writeEndArray();
              out.writeArrayFieldStart("files");
              for (StoredFile file : manifest.files().values()) {
                writeFile(file, out);
              }
              out.writeEndArray();
              out.writeStringField(CHECKSUM_FIELD, "00000000");
            });
    checkSize(json);
    byte[] checksum = checksumOf(json).getBytes(US_ASCII);
    System.arraycopy(checksum, 0, json, checksumOffset(json), checksum.length);
    return json;
  }

  private static void writeFile(StoredFile file, JsonGenerator out) throws IOException {
    out.writeStartObject();
    out.writeStringField("path", file.name());
    out.writeNumberField("size", file.size());
    out.writeStringField("crc32c", HEX.toHexDigits(file.checksum()));
    if (file.mode().isPresent()) {
      out.writeStringField("mode", PosixFilePermissions.toString(file.mode().get()));
    }
    if (file.blockCount() > 1) {
      out.writeNumberField("block_size", file.blockSize());
      out.writeArrayFieldStart("blocks");
      for (int block = 0; block < file.blockCount(); block++) {
        out.writeString(HEX.toHexDigits(file.checksum(block)));
      }
      out.writeEndArray();
    }
    out.writeEndObject();
  }

  /**
   * Checks and parses a manifest.
   *
   * @throws IllegalArgumentException saying how the manifest is damaged
   */
  public static Manifest decode(byte[] json, String where) throws UnsupportedFormatException {
    // The checksum comes first, so that a flipped bit in the version is damage. But a later format
    // may end in another way, or be larger, and then only its head can speak for it.
    Matcher tail = TAIL.matcher(tail(json));
    boolean ended = tail.find();
    if (ended && !checksumOf(json).equals(tail.group(1))) {
      throw new IllegalArgumentException(
          "It has CRC32C " + checksumOf(json) + ", expected " + tail.group(1));
    }
    long version = checkVersion(json, where);
    checkSize(json);
    if (!ended) {
      throw new IllegalArgumentException("It does not end with its checksum");
    } else if (version < 1) {
      throw new IllegalArgumentException("It does not start with its format version");
    }
    // This version has no optional feature, so any that is required is unknown.
    List<String> required = new ArrayList<>();
    try {
      Manifest manifest = Json.parse(json, in -> read(in, required));
      if (required.isEmpty()) {
        return manifest;
      }
    } catch (IllegalArgumentException e) {
      if (required.isEmpty()) {
        throw e;
      }
    }
    throw unsupported(where, "requires the feature " + Names.quote(String.join("', '", required)));
  }

  /** Returns the version that a manifest starts with, or 0, and refuses a later one. */
  public static long checkVersion(byte[] start, String where) throws UnsupportedFormatException {
    Matcher head = HEAD.matcher(head(start));
    long version = head.lookingAt() ? Long.parseLong(head.group(1)) : 0;
    if (version > VERSION) {
      throw unsupported(
          where,
          "has format version " + version + ", and this Cairn reads up to version " + VERSION);
    }
    return version;
  }

  private static UnsupportedFormatException unsupported(String where, String why) {
    return new UnsupportedFormatException(where + " " + why + ". Upgrade Cairn to read it");
  }

  /** Returns whether the bytes stop short of a manifest's end, as an interrupted write's do. */
  public static boolean isTorn(byte[] json) {
    return !TAIL.matcher(tail(json)).find();
  }

  /** Returns whether either end of the bytes still shows that Cairn wrote them. */
  public static boolean isRecognisable(byte[] json) {
    return head(json).contains(VERSION_FIELD) || tail(json).contains(CHECKSUM_FIELD);
  }

  private static Manifest read(JsonParser in, List<String> required) throws IOException {
    Json.expect(in, in.currentToken() == JsonToken.START_OBJECT, "an object");
    String nonce = null;
    StorageMetadata metadata = null;
    List<String> directories = List.of();
    List<StoredFile> files = null;
    for (String field; (field = in.nextFieldName()) != null; ) {
      in.nextToken();
      switch (field) {
        case "requires" -> required.addAll(Json.list(in, Json::text));
        case "nonce" -> nonce = Json.text(in);
        case "metadata" -> metadata = MetadataJson.read(in);
        case "directories" -> directories = Json.list(in, Json::text);
        case "files" -> files = Json.list(in, ManifestJson::readFile);
        default -> in.skipChildren();
      }
    }
    if (nonce == null || metadata == null || files == null) {
      throw new IllegalArgumentException("It lacks its nonce, metadata or files");
    }
    return Manifest.of(nonce, metadata, directories, files);
  }

  private static StoredFile readFile(JsonParser in) throws IOException {
    Json.expect(in, in.currentToken() == JsonToken.START_OBJECT, "an object");
    String path = null;
    long size = -1;
    Integer checksum = null;
    long blockSize = Limits.MAX_BLOCK_BYTES;
    int[] blocks = null;
    Optional<Set<PosixFilePermission>> mode = Optional.empty();
    for (String field; (field = in.nextFieldName()) != null; ) {
      in.nextToken();
      switch (field) {
        case "path" -> path = Json.text(in);
        case "size" -> size = Json.count(in);
        case "crc32c" -> checksum = readChecksum(in);
        case "block_size" -> blockSize = Math.min(Json.count(in), Integer.MAX_VALUE);
        case "mode" -> mode = Optional.of(readMode(in));
        case "blocks" -> blocks = readBlocks(in);
        default -> in.skipChildren();
      }
    }
    if (path == null || size < 0 || checksum == null) {
      throw new IllegalArgumentException("A file lacks its path, size or crc32c");
    }
    StoredFile file =
        new StoredFile(path, size, (int) blockSize, blocks == null ? new int[] {checksum} : blocks);
    if (file.checksum() != checksum) {
      throw new IllegalArgumentException(
          "The blocks of " + Names.quote(path) + " do not add up to its crc32c");
    }
    return file.withMode(mode);
  }

  private static Set<PosixFilePermission> readMode(JsonParser in) throws IOException {
    String mode = Json.text(in);
    Json.expect(in, MODE.matcher(mode).matches(), "a mode such as rw-r--r--");
    return PosixFilePermissions.fromString(mode);
  }

  private static int[] readBlocks(JsonParser in) throws IOException {
    Json.expect(in, in.currentToken() == JsonToken.START_ARRAY, "a list");
    IntStream.Builder blocks = IntStream.builder();
    while (in.nextToken() != JsonToken.END_ARRAY) {
      blocks.add(readChecksum(in));
    }
    return blocks.build().toArray();
  }

  private static int readChecksum(JsonParser in) throws IOException {
    String digits = Json.text(in);
    Json.expect(in, digits.length() == 8, "8 hexadecimal digits");
    return HexFormat.fromHexDigits(digits);
  }

  private static void checkSize(byte[] json) {
    if (json.length > Limits.MANIFEST_BYTES) {
      throw new IllegalArgumentException(
          "The manifest is over the limit of " + Limits.MANIFEST_BYTES + " bytes");
    }
  }

  private static int checksumOffset(byte[] json) {
    return json.length - ENDING.length() - 8;
  }

  private static String checksumOf(byte[] json) {
    CRC32C crc = new CRC32C();
    crc.update(json, 0, checksumOffset(json));
    return HEX.toHexDigits((int) crc.getValue());
  }

  private static String head(byte[] json) {
    return new String(json, 0, Math.min(json.length, EDGE_BYTES), ISO_8859_1);
  }

  private static String tail(byte[] json) {
    int length = Math.min(json.length, EDGE_BYTES);
    return new String(json, json.length - length, length, ISO_8859_1);
  }
}
