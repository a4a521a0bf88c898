export default { serverExternalPackages: ["watchlock"] };
