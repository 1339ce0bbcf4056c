package dev.cairn.gcs.internal;

import com.google.cloud.WriteChannel;
import com.google.cloud.storage.BlobInfo;
import com.google.cloud.storage.Storage.BlobWriteOption;
import com.google.cloud.storage.StorageException;
import dev.cairn.spi.BlobWriter;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.FileAlreadyExistsException;
import java.util.ArrayList;
import java.util.List;

/**
 * One object's upload as a single resumable stream, which leaves no temporary objects. The SDK
 * sends its CRC32C with the last chunk for the server to check, and ours is compared afterwards.
 */
final class ResumableUpload implements BlobWriter {
  private final Bucket bucket;
  private final String key;
  private final WriteChannel channel;
  private long size;

  ResumableUpload(Bucket bucket, String key, int chunkSize) throws IOException {
    this.bucket = bucket;
    this.key = key;
    List<BlobWriteOption> options = new ArrayList<>(List.of(BlobWriteOption.doesNotExist()));
    if (bucket.kmsKey() != null) {
      options.add(BlobWriteOption.kmsKeyName(bucket.kmsKey()));
    }
    BlobInfo object = bucket.describe(key, bucket.storageClass()).build();
    try {
      channel = bucket.client().writer(object, options.toArray(BlobWriteOption[]::new));
      channel.setChunkSize(chunkSize);
    } catch (StorageException e) {
      throw explain(e);
    }
  }

  @Override
  public void write(ByteBuffer bytes) throws IOException {
    size += bytes.remaining();
    try {
      while (bytes.hasRemaining()) {
        channel.write(bytes);
      }
    } catch (IOException | StorageException e) {
      throw explain(e);
    }
  }

  @Override
  public void finish(int crc32c) throws IOException {
    try {
      channel.close();
    } catch (IOException | StorageException e) {
      throw explain(e);
    }
    if (!bucket.holds(key, size, crc32c)) {
      throw bucket.changedOnTheWay(key);
    }
  }

  private IOException explain(Exception e) {
    return Failures.status(e) == Bucket.PRECONDITION_FAILED
        ? new FileAlreadyExistsException(bucket.uri() + "/" + key)
        : bucket.explain("write", key, e);
  }

  /**
   * Closing the SDK's channel would publish a truncated object. Left alone, the session expires.
   */
  @Override
  public void close() {}
}
