package dev.cairn.cli.internal;

import static dev.cairn.support.Server.BUCKET;
import static java.util.Objects.requireNonNullElse;

import dev.cairn.support.S3Server;
import java.io.IOException;
import java.nio.file.Path;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.io.TempDir;
import software.amazon.awssdk.services.s3.S3Client;
import software.amazon.awssdk.services.s3.model.ServerSideEncryption;
import software.amazon.awssdk.services.s3.model.ServerSideEncryptionRule;

@Tag("external")
class MinioKmsKeyTest extends KmsKeyCases {
  private static S3Server server;
  private static S3Client client;

  @BeforeAll
  static void start(@TempDir Path data) throws IOException {
    server = S3Server.minio(data).orElseThrow();
    client = server.client();
  }

  @AfterAll
  static void stop() throws IOException {
    client.close();
    server.close();
  }

  @Override
  String uri(String prefix) {
    return Commands.uriOf(server, prefix);
  }

  @Override
  String key() {
    return S3Server.KMS_KEY;
  }

  @Override
  String keyOf(String object) {
    return requireNonNullElse(
        client.headObject(head -> head.bucket(BUCKET).key(object)).ssekmsKeyId(), "");
  }

  @Override
  void encryptByDefault(boolean on) {
    if (on) {
      ServerSideEncryptionRule rule =
          ServerSideEncryptionRule.builder()
              .applyServerSideEncryptionByDefault(
                  with -> with.sseAlgorithm(ServerSideEncryption.AWS_KMS).kmsMasterKeyID(key()))
              .build();
      client.putBucketEncryption(
          put -> put.bucket(BUCKET).serverSideEncryptionConfiguration(all -> all.rules(rule)));
    } else {
      client.deleteBucketEncryption(delete -> delete.bucket(BUCKET));
    }
  }
}
