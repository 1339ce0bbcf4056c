package dev.cairn.release;

import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.config.StoreConfig;
import dev.cairn.internal.shared.SafetensorsHeader;
import dev.cairn.spi.StoreUri;
import dev.cairn.spi.Transfers;
import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.Tensors;
import dev.cairn.testkit.InMemoryBackend;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** What must hold of each parser for any input at all. Jazzer calls {@link #fuzzerTestOneInput}. */
public enum Parsers {
  MANIFEST(
      """
      {"cairn_format": 1, "nonce": "n", "directories": ["d/"],
       "metadata": {"storage_id": "a", "created_at": "2026-01-01T00:00:00Z", "step": 1, "labels": {"k": "v"}, "metrics": {"m": "NaN"}},
       "files": [{"path": "d/f", "size": 0, "crc32c": "00000000"},
                 {"path": "g", "size": 4097, "crc32c": "00000000", "block_size": 4096, "blocks": ["00000000", "00000000"]}],
      """) {
    @Override
    void parse(byte[] input) throws IOException {
      InMemoryBackend backend = new InMemoryBackend();
      backend.createIfAbsent("a/manifest.json", sealed(input));
      try (StorageManager storage = StorageManager.of(backend)) {
        StorageMetadata metadata = storage.checkpoint("a").metadata();
        metadata.resources().keySet().forEach(Parsers::checkStaysInside);
        require(
            StorageMetadata.fromJson(metadata.toJson()).equals(metadata)
                && metadata.totalBytes() >= 0);
      } catch (CorruptCheckpointException
          | UnsupportedFormatException
          | CheckpointNotFoundException refused) {
        require(refused.getMessage().contains(backend.location()));
      }
    }
  },

  SAFETENSORS(
      """
      {"__metadata__": {"format": "pt"}, "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
       "b": {"dtype": "BOOL", "shape": [], "data_offsets": [24, 25]}}
      """) {
    @Override
    void parse(byte[] input) throws IOException {
      byte[] file =
          ByteBuffer.allocate(8 + input.length)
              .order(ByteOrder.LITTLE_ENDIAN)
              .putLong(input.length)
              .put(input)
              .array();
      try {
        SafetensorsHeader header =
            SafetensorsHeader.read(new ByteArrayInputStream(file), file.length + 25L, "the file");
        require(
            header.tensors().stream()
                .allMatch(tensor -> tensor.size() >= 0 && tensor.offset() + tensor.size() <= 25));
      } catch (SafetensorsHeader.MalformedException refused) {
        require(refused.getMessage().startsWith("the file"));
      }
    }
  },

  SLICES(
      """
      {"w": {"saved_offsets": [0, 0], "global_shape": [4, 3]}, "b": {"saved_offsets": []}}
      {"w": {"saved_offsets": [2, 0]}, "b": {"saved_offsets": [], "global_shape": []}}
      """) {
    /** Takes each line as the places of one rank's slices. */
    @Override
    void parse(byte[] input) throws IOException {
      List<SafetensorsHeader.Tensor> entries =
          List.of(
              new SafetensorsHeader.Tensor("w", "F32", List.of(2L, 3L), 0, 24),
              new SafetensorsHeader.Tensor("b", "U8", List.of(), 24, 1));
      try (StorageManager storage = StorageManager.of(new InMemoryBackend());
          StoreScope scope = storage.storePath("a")) {
        int rank = 0;
        for (String places : (new String(input, UTF_8) + "\n").lines().limit(4).toList()) {
          byte[] header = SafetensorsHeader.encode(entries, Map.of("DCP_SHARDING_INFO", places));
          scope.write(
              "shard-0000" + ++rank + "-model-00001-of-00001.safetensors",
              Arrays.copyOf(header, header.length + 25));
        }
        Tensors tensors = Tensors.of(storage.checkpoint(scope.commit().storageId()));
        for (TensorInfo tensor : tensors.list()) {
          require(tensor.elements() <= 6L * rank);
          tensors.read(tensor.name(), tensor.whole(), tensor.dtype());
        }
      } catch (MalformedTensorsException refused) {
        require(refused.getMessage().contains("/a"));
      }
    }
  },

  CONFIGURATION(
      """
      base: &b {type: s3, bucket: b, endpoint_url: "http://h:1", access_key: a, secret_key: s}
      other: {type: shared_fs, host_path: /a, storage_path: ~/b}
      searcher: {metric: m, smaller_is_better: no}
      checkpoint_storage:
        <<: *b
        prefix: a/b
        save_trial_best: 2
      """) {
    @Override
    void parse(byte[] input) {
      try {
        require(!StoreConfig.parse(new String(input, UTF_8)).location().isEmpty());
      } catch (IOException refused) {
        require(refused.getMessage().startsWith("The text"));
      } catch (IllegalStateException placeless) {
        require(placeless.getMessage().contains("has only a policy"));
      }
    }
  },

  URI("s3://bucket/a/b?endpoint=http%3A//h&x=file:///a%20b") {
    @Override
    void parse(byte[] input) {
      StoreUri uri;
      try {
        uri = StoreUri.parse(new String(input, UTF_8));
      } catch (IllegalArgumentException refused) {
        return;
      }
      if (!uri.scheme().equals("file")) {
        // Only Azure has a use for '@', in container@account. A key and a secret never get through.
        boolean namesAccount = uri.toString().matches("(?s)(az|abfss?)://[^:@/]+@[^:@/]+(/.*)?");
        require(
            !uri.toString().contains("?")
                && (!uri.bucket().contains("@") || namesAccount)
                && !("/" + uri.path() + "/").contains("/../"));
      }
    }
  },

  ID("job-e000002-000017-step4500-9f3a") {
    @Override
    void parse(byte[] input) {
      String id = new String(input, UTF_8);
      StorageMetadata metadata;
      try {
        metadata = StorageMetadata.builder(id).build();
      } catch (IllegalArgumentException refused) {
        return;
      }
      checkStaysInside(id);
      Matcher specified = RUN_ID.matcher(id);
      require(
          metadata
              .run()
              .equals(specified.matches() ? Optional.of(specified.group(1)) : Optional.empty()));
    }
  };

  private static final Pattern RUN_ID =
      Pattern.compile(
          "(?s)(.+)-e[0-9]{6,18}-[0-9]{6,18}-step[0-9]{1,19}-[0-9a-f]{4}(-slim|-autoslim-[0-9a-f]{4})?");

  final String example;

  Parsers(String example) {
    this.example = example;
  }

  abstract void parse(byte[] input) throws IOException;

  /** Ends a manifest with its right checksum, or no input would get as far as the parser. */
  static byte[] sealed(byte[] body) {
    ByteArrayOutputStream out = new ByteArrayOutputStream();
    out.writeBytes(body);
    out.writeBytes("\"manifest_crc32c\": \"".getBytes(UTF_8));
    out.writeBytes(
        "%08x\"\n}\n"
            .formatted(Transfers.crc32c(ByteBuffer.wrap(out.toByteArray())))
            .getBytes(UTF_8));
    return out.toByteArray();
  }

  private static void checkStaysInside(String name) {
    Path resolved = Path.of("/root").resolve(name).normalize();
    require(resolved.startsWith("/root") && resolved.getNameCount() > 1);
  }

  private static void require(boolean holds) {
    if (!holds) {
      throw new AssertionError();
    }
  }

  public static void fuzzerTestOneInput(byte[] input) throws IOException {
    valueOf(System.getProperty("parser")).parse(input);
  }
}
