package dev.cairn.azure.internal;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.azure.core.util.BinaryData;
import com.azure.storage.blob.models.BlobProperties;
import com.azure.storage.blob.models.BlobRequestConditions;
import com.azure.storage.blob.models.BlockBlobItem;
import com.azure.storage.blob.options.BlockBlobCommitBlockListOptions;
import com.azure.storage.blob.options.BlockBlobSimpleUploadOptions;
import com.azure.storage.blob.options.BlockBlobStageBlockOptions;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.FileAlreadyExistsException;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.Base64;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.SortedMap;
import java.util.UUID;
import java.util.concurrent.ConcurrentSkipListMap;

/**
 * One blob's upload. Azure has no CRC32C, so the server checks each request's MD5, and Cairn's
 * checksum goes into the blob's metadata.
 */
final class BlockUpload implements Transfers.Upload {
  private static final String CHECKSUM = "cairn_crc32c";

  private final Container container;
  private final String key;
  private final UUID upload = UUID.randomUUID();
  private final SortedMap<Integer, String> blocks = new ConcurrentSkipListMap<>();

  BlockUpload(Container container, String key) {
    this.container = container;
    this.key = key;
  }

  static BlobRequestConditions ifAbsent() {
    return new BlobRequestConditions().setIfNoneMatch("*");
  }

  static Map<String, String> metadata(int crc32c) {
    return Map.of(CHECKSUM, Transfers.base64(crc32c));
  }

  static boolean holds(BlobProperties blob, long size, int crc32c) {
    return blob.getBlobSize() == size
        && Transfers.base64(crc32c).equals(blob.getMetadata().get(CHECKSUM));
  }

  private static byte[] md5(ByteBuffer content) {
    try {
      MessageDigest digest = MessageDigest.getInstance("MD5");
      digest.update(content.duplicate());
      return digest.digest();
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException(
          "Azure checks uploads by MD5, which this JVM does not allow", e);
    }
  }

  /** Creates the blob in one request, or fails if it exists. */
  void create(ByteBuffer content, int crc32c, Runnable onTry) throws IOException {
    BlockBlobSimpleUploadOptions options =
        new BlockBlobSimpleUploadOptions(BinaryData.fromByteBuffer(content))
            .setContentMd5(md5(content))
            .setMetadata(metadata(crc32c))
            .setRequestConditions(ifAbsent());
    BlockBlobItem stored =
        container.call(
            "write",
            key,
            context -> {
              onTry.run();
              return container.blob(key).uploadWithResponse(options, null, context).getValue();
            });
    if (stored.getVersionId() != null) {
      container
          .costs()
          .add(
              "the account has versioning, so what retention removes stays billed. Delete old versions with a lifecycle rule");
    }
  }

  @Override
  public void putWhole(ByteBuffer content, int crc32c) throws IOException {
    try {
      create(content, crc32c, () -> {});
    } catch (IOException e) {
      requireOwn(e, content.limit(), crc32c);
    }
  }

  /** Settles a name that is taken, which a retry hears of its own first attempt too. */
  void requireOwn(IOException failure, long size, int crc32c) throws IOException {
    // Another writer's commit of the same name discards this one's blocks.
    boolean taken = Refusal.of(failure).isTaken() || Refusal.of(failure).is("InvalidBlockList");
    BlobProperties found =
        (taken ? container.properties(key) : Optional.<BlobProperties>empty())
            .orElseThrow(() -> failure);
    if (!holds(found, size, crc32c)) {
      throw new FileAlreadyExistsException(
          container.describe(key), null, "it exists with other content");
    }
  }

  @Override
  public void begin() {}

  @Override
  public void putPart(int number, ByteBuffer content, int crc32c) throws IOException {
    // All ids of a blob must have one length.
    String id =
        Base64.getEncoder()
            .encodeToString(String.format(Locale.ROOT, "%s-%05d", upload, number).getBytes(UTF_8));
    BlockBlobStageBlockOptions options =
        new BlockBlobStageBlockOptions(id, BinaryData.fromByteBuffer(content))
            .setContentMd5(md5(content));
    container.call(
        "write",
        key,
        context -> container.blob(key).stageBlockWithResponse(options, null, context));
    blocks.put(number, id);
  }

  @Override
  public void complete(long size, int crc32c) throws IOException {
    try {
      commit(List.copyOf(blocks.values()), metadata(crc32c));
    } catch (IOException e) {
      requireOwn(e, size, crc32c);
    }
  }

  private String commit(List<String> ids, Map<String, String> metadata) throws IOException {
    BlockBlobCommitBlockListOptions options =
        new BlockBlobCommitBlockListOptions(ids)
            .setMetadata(metadata)
            .setRequestConditions(ifAbsent());
    return container
        .call(
            "write",
            key,
            context -> container.blob(key).commitBlockListWithResponse(options, null, context))
        .getValue()
        .getETag();
  }

  /**
   * A commit discards the blocks that it does not name. Unlike a plain delete, this spares another
   * writer's blob.
   */
  @Override
  public void abort() throws IOException {
    try {
      container.delete(key, commit(List.of(), Map.of()));
    } catch (IOException e) {
      if (!Refusal.of(e).isTaken()) {
        throw e;
      }
    }
  }
}
